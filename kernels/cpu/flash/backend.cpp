// The CPU `flash` backend. docs/cpu-kernel.md describes it; the kernels are in simd/.
#include <hwy/aligned_allocator.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <optional>

#include "kernels/common/plugin.h"
#include "kernels/cpu/common/subnormals.h"
#include "kernels/cpu/common/threads.h"
#include "kernels/cpu/flash/choosers.h"
#include "kernels/cpu/flash/mask_survey.h"
#include "kernels/cpu/flash/paths.h"
#include "kernels/cpu/flash/schedule.h"

namespace sdpa::kernels::cpu {
namespace {

using Floats = hwy::AlignedFreeUniquePtr<float[]>;

Floats uninitialised(std::size_t count) {
  if (count == 0) return {};
  Floats floats = hwy::AllocateAligned<float>(count);
  if (!floats) throw std::bad_alloc();
  return floats;
}

Floats zeros(std::size_t count) {
  Floats floats = uninitialised(count);
  std::fill_n(floats.get(), count, 0.0F);
  return floats;
}

// One pass, with all the memory that it needs. A model makes one for every call, so it touches
// little until it runs.
class Runner {
 public:
  Runner(const Job& job, const Pass& pass, std::shared_ptr<const Schedule> schedule,
         Floats (*allocate)(std::size_t), int threads)
      : job_(job),
        pass_(pass),
        schedule_(std::move(schedule)),
        partials_(allocate(schedule_->partials_size)),
        mask_copy_(zeros(schedule_->mask_copy_size)) {
    job_.tiling = schedule_->tiling;
    job_.partials = partials_.get();
    if (schedule_->surveys_mask) job_.mask_survey = &survey_.emplace(job_.problem);
    if (job_.tiling.cell_keys > 0) job_.choosers = &choosers_.emplace(job_.problem, job_.tiling);
    scratch_size_ = round_up(pass.scratch_size(job_) + 1, kPadding);
    only_decodes_ = job_.problem.pass == SDPA_PASS_FORWARD && only_decodes(job_);
    if (scratch_size_ <= kStackScratch) return;
    scratch_ = uninitialised(scratch_size_ * threads);
    is_cleared_.resize(threads);
  }
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;

  const Tiling& tiling() const { return job_.tiling; }

  void run(const Threads& threads, std::uint64_t seed) {
    // Waking the threads again takes longer than merging this many floats.
    constexpr std::int64_t kFewPartials = 64 << 10;
    job_.seed = seed;
    take_parts(threads, survey_);
    take_parts(threads, choosers_);
    job_.mask_copy = mask_copy_ && (!survey_ || survey_->copy_pays()) ? mask_copy_.get() : nullptr;
    if (job_.mask_copy != nullptr) run(threads, pass_.copy_mask, schedule_->mask_copies);
    if (schedule_->has_equal_shares) {
      threads.run_in_parts(std::ssize(schedule_->shares), [&](std::int64_t index, int thread) {
        run_on(thread, pass_.run, schedule_->shares[index]);
      });
    } else {
      run(threads, pass_.run, schedule_->shares);
    }
    if (schedule_->partials_size > kFewPartials)
      return run(threads, pass_.merge, schedule_->merges);
    for (const TaskRun& merge : schedule_->merges) run_on(0, pass_.merge, merge);
  }

 private:
  static constexpr std::size_t kStackScratch = 9 << 10;

  template <class Step>
  static void take_parts(const Threads& threads, std::optional<Step>& step) {
    if (!step) return;
    threads.run_in_parts(step->parts(), [&](std::int64_t part, int) { step->take(part); });
  }

  void run(const Threads& threads, Kernel kernel, const std::vector<TaskRun>& runs) {
    threads.run(std::ssize(runs),
                [&](std::int64_t index, int thread) { run_on(thread, kernel, runs[index]); });
  }

  void run_on(int thread, Kernel kernel, TaskRun tasks) {
    // Decoding needs little, and a thread's stack is already in its own cache.
    alignas(64) float on_stack[kStackScratch];
    float* scratch = scratch_ ? scratch_.get() + thread * scratch_size_ : on_stack;
    if (scratch_ ? is_cleared_[thread] == 0 : !only_decodes_)
      std::fill_n(scratch, scratch_size_, 0.0F);
    if (scratch_ && is_cleared_[thread] == 0) is_cleared_[thread] = 1;
    without_subnormals([&] {
      kernel(job_, std::span(schedule_->tasks).subspan(tasks.first, tasks.count), scratch);
    });
  }

  Job job_;
  Pass pass_;
  std::shared_ptr<const Schedule> schedule_;
  Floats partials_, mask_copy_, scratch_;
  std::optional<MaskSurvey> survey_;
  std::optional<Choosers> choosers_;
  std::size_t scratch_size_ = 0;  // of each thread
  std::vector<char> is_cleared_;
  bool only_decodes_ = false;
};

// All layers of a model make the same call for one token, and so share the latest schedule.
std::shared_ptr<const Schedule> forward_schedule(const Problem& p, const Pass& pass,
                                                 const Machine& machine) {
  const auto make = [&] { return std::make_shared<Schedule>(schedule_forward(p, pass, machine)); };
  if (p.host_lengths != nullptr || mask_is_per_row(p)) return make();
  const int interleaving = has_interleaved_heads(p) ? 1 : 0;
  const std::array sizes{p.batch,
                         p.heads,
                         p.kv_heads,
                         p.seq_q,
                         p.seq_kv,
                         p.head_dim,
                         p.head_dim_v,
                         p.causal,
                         p.window,
                         p.window_left,
                         p.window_right,
                         p.chunk,
                         p.prefix,
                         p.topk,
                         p.topk_block,
                         p.page_size,
                         static_cast<int>(p.k.dtype),
                         interleaving,
                         machine.threads};
  static std::remove_const_t<decltype(sizes)> latest_sizes;
  static const Pass* latest_pass = nullptr;
  static std::shared_ptr<const Schedule> latest;
  if (sizes != latest_sizes || &pass != latest_pass) {
    latest = make();
    latest_sizes = sizes;
    latest_pass = &pass;
  }
  return latest;
}

class FlashPlan final : public Plan {
 public:
  FlashPlan(const Problem& problem, const Path& path, const Machine& machine)
      : threads_(machine.threads) {
    Job job{.problem = problem,
            .extensions = machine.extensions,
            .statistics = static_cast<RowStatistics*>(problem.state.data)};
    if (problem.pass != SDPA_PASS_FORWARD) {
      if (problem.state.data == nullptr) {
        statistics_.resize(std::int64_t{problem.batch} * problem.heads * problem.seq_q);
        job.statistics = statistics_.data();
      }
      backward_.emplace(
          job, *path.backward,
          std::make_shared<Schedule>(schedule_backward(problem, *path.backward, machine)), zeros,
          threads_.size());
    }
    forward_.emplace(job, *path.forward, forward_schedule(problem, *path.forward, machine),
                     uninitialised, threads_.size());
    if (problem.topk > 0)
      host().note("topk", forward_->tiling().cell_keys > 0 ? "by_key" : "by_query");
  }

  void forward(const SdpaCall& call) override { forward_.value().run(threads_, call.seed); }
  void backward(const SdpaCall& call) override { backward_.value().run(threads_, call.seed); }

 private:
  Threads threads_;
  std::vector<RowStatistics> statistics_;
  std::optional<Runner> forward_, backward_;
};

// What no plan need find out again. A library holds one backend.
const Path* fastest_path = nullptr;
Machine machine;
bool has_own_count = false;

// The option `threads` gives this backend fewer than the others, so that one run shows its scaling.
int thread_count(const char* option) {
  if (option == nullptr) return host().threads;
  const std::string_view text = option;
  int count = 0;
  const char* end = std::from_chars(text.begin(), text.end(), count).ptr;
  refuse_if(end != text.end() || count < 1 || count > host().threads,
            "the option threads is '" + std::string(text) + "'; it takes 1 to the run's " +
                std::to_string(host().threads));
  return count;
}

int stream_count(std::string_view text) {
  for (int count = 1; count <= kDecodeKeys; count *= 2) {
    if (text == std::to_string(count)) return count;
  }
  throw Refusal("the option streams is '" + std::string(text) + "'; it takes 1, 2, 4, 8 or 16");
}

void accept(const Problem& problem) {
  refuse_if(problem.topk > 0 && problem.pass != SDPA_PASS_FORWARD, "topk has no backward pass");
}

std::unique_ptr<Plan> prepare(const Problem& problem) {
  const Path& path = fastest_path->serving(problem);
  host().note("isa", path.name);
  if (!has_own_count) machine.threads = host().threads;
  return std::make_unique<FlashPlan>(problem, path, machine);
}

Definition define() {
  const char* threads = host().option("threads");
  has_own_count = threads != nullptr;
  machine = this_machine(thread_count(threads));
  if (const char* streams = host().option("streams")) machine.streams = stream_count(streams);
  host().note("threads", std::to_string(Threads(machine.threads).size()).c_str());
  const char* forced = std::getenv("SDPA_CPU_ISA");
  fastest_path = &choose_path(forced == nullptr ? "" : forced);
  return {.description = std::string("tiled online softmax (") + fastest_path->name + ")",
          .features = SDPA_FEATURE_CAUSAL | SDPA_FEATURE_BOTTOM_RIGHT | SDPA_FEATURE_GQA |
                      SDPA_FEATURE_MASK | SDPA_FEATURE_DROPOUT | SDPA_FEATURE_WINDOW |
                      SDPA_FEATURE_SOFTCAP | SDPA_FEATURE_BACKWARD | SDPA_FEATURE_SINKS |
                      SDPA_FEATURE_RAGGED | SDPA_FEATURE_PAGED | SDPA_FEATURE_STATE |
                      SDPA_FEATURE_WINDOW_SIDES | SDPA_FEATURE_CHUNK | SDPA_FEATURE_PREFIX |
                      SDPA_FEATURE_ALIBI | SDPA_FEATURE_TOPK | SDPA_FEATURE_KV_INT8 |
                      SDPA_FEATURE_KV_INT4 | SDPA_FEATURE_KV_FP8_E4M3 | SDPA_FEATURE_KV_FP8_E5M2 |
                      SDPA_FEATURE_FP8,
          .dtypes = kDTypes,
          .kv_dtypes = kKvDTypes,
          .mask_dtypes = kMaskDTypes,
          .accept = accept,
          .prepare = prepare};
}

}  // namespace
}  // namespace sdpa::kernels::cpu

const SdpaBackend* sdpa_backend(const SdpaHost* host) {
  return sdpa::kernels::publish(host, sdpa::kernels::cpu::define);
}
