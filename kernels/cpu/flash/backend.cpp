// The CPU `flash` backend. docs/cpu-kernel.md describes it; the kernels are in simd/.
#include <hwy/aligned_allocator.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "kernels/common/plugin.h"
#include "kernels/cpu/common/thread_pool.h"
#include "kernels/cpu/flash/paths.h"
#include "kernels/cpu/flash/schedule.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace sdpa::kernels::cpu {
namespace {

using Floats = hwy::AlignedFreeUniquePtr<float[]>;

Floats zeros(std::size_t count) {
  Floats floats = hwy::AllocateAligned<float>(count + 1);
  if (!floats) throw std::bad_alloc();
  std::fill_n(floats.get(), count, 0.0F);
  return floats;
}

// Probabilities below 1e-38 add nothing, and Intel's cores take a hundred cycles to make each.
template <class Body>
void without_subnormals(const Body& body) {
#ifdef __x86_64__
  const unsigned saved = _mm_getcsr();
  _mm_setcsr(saved | _MM_FLUSH_ZERO_ON);
  body();
  _mm_setcsr(saved);
#else
  body();
#endif
}

// One pass, with all the memory that it needs.
class Runner {
 public:
  Runner(const Job& job, const Pass& pass, Schedule schedule, int threads)
      : job_(job),
        pass_(pass),
        schedule_(std::move(schedule)),
        partials_(zeros(schedule_.partials_size)),
        mask_copy_(zeros(schedule_.mask_copy_size)) {
    job_.tiling = schedule_.tiling;
    job_.partials = partials_.get();
    if (schedule_.mask_copy_size > 0) job_.mask_copy = mask_copy_.get();
    for (int i = 0; i < threads; ++i) scratch_.push_back(zeros(pass.scratch_size(job_)));
  }

  void run(ThreadPool& pool, std::uint64_t seed) {
    job_.seed = seed;
    run(pool, pass_.copy_mask, schedule_.mask_copies);
    run(pool, pass_.run, schedule_.shares);
    run(pool, pass_.merge, schedule_.merges);
  }

 private:
  void run(ThreadPool& pool, Kernel kernel, const std::vector<TaskRun>& runs) const {
    pool.run(std::ssize(runs), [&](std::int64_t index, int thread) {
      const auto tasks = std::span(schedule_.tasks).subspan(runs[index].first, runs[index].count);
      without_subnormals([&] { kernel(job_, tasks, scratch_[thread].get()); });
    });
  }

  Job job_;
  Pass pass_;
  Schedule schedule_;
  Floats partials_, mask_copy_;
  std::vector<Floats> scratch_;
};

class FlashPlan final : public Plan {
 public:
  FlashPlan(const Problem& problem, const Path& path, const Machine& machine)
      : pool_(machine.threads) {
    Job job{.problem = problem};
    if (problem.pass != SDPA_PASS_FORWARD) {
      statistics_.resize(std::int64_t{problem.batch} * problem.heads * problem.seq_q);
      job.statistics = statistics_.data();
      backward_ = std::make_unique<Runner>(
          job, *path.backward, schedule_backward(problem, *path.backward, machine), pool_.size());
    }
    forward_ = std::make_unique<Runner>(
        job, *path.forward, schedule_forward(problem, *path.forward, machine), pool_.size());
  }

  void forward(const SdpaCall& call) override { forward_->run(pool_, call.seed); }
  void backward(const SdpaCall& call) override { backward_->run(pool_, call.seed); }

 private:
  ThreadPool pool_;
  std::vector<RowStatistics> statistics_;
  std::unique_ptr<Runner> forward_, backward_;
};

const Path& chosen_path() {
  const char* forced = std::getenv("SDPA_CPU_ISA");
  return choose_path(forced == nullptr ? "" : forced);
}

// The option `threads` gives this backend fewer than the others, so that one run shows its scaling.
int thread_count() {
  const char* option = host().option("threads");
  if (option == nullptr) return host().threads;
  const std::string_view text = option;
  int count = 0;
  const char* end = std::from_chars(text.begin(), text.end(), count).ptr;
  refuse_if(end != text.end() || count < 1 || count > host().threads,
            "the option threads is '" + std::string(text) + "'; it takes 1 to the run's " +
                std::to_string(host().threads));
  return count;
}

std::unique_ptr<Plan> prepare(const Problem& problem) {
  const Path& path = chosen_path().serving(problem.dtype());
  host().note("isa", path.name);
  return std::make_unique<FlashPlan>(problem, path, this_machine(thread_count()));
}

Definition define() {
  host().note("threads", std::to_string(thread_count()).c_str());
  return {.description = std::string("tiled online softmax (") + chosen_path().name + ")",
          .features = SDPA_FEATURE_CAUSAL | SDPA_FEATURE_BOTTOM_RIGHT | SDPA_FEATURE_GQA |
                      SDPA_FEATURE_MASK | SDPA_FEATURE_DROPOUT | SDPA_FEATURE_WINDOW |
                      SDPA_FEATURE_SOFTCAP | SDPA_FEATURE_BACKWARD | SDPA_FEATURE_SINKS |
                      SDPA_FEATURE_RAGGED | SDPA_FEATURE_PAGED,
          .dtypes = kDTypes,
          .mask_dtypes = kMaskDTypes,
          .prepare = prepare};
}

}  // namespace
}  // namespace sdpa::kernels::cpu

const SdpaBackend* sdpa_backend(const SdpaHost* host) {
  return sdpa::kernels::publish(host, sdpa::kernels::cpu::define);
}
