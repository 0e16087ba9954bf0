#include "bench/run/job.h"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <algorithm>
#include <ctime>
#include <map>
#include <set>

#include "bench/config/backends.h"
#include "bench/device/open.h"
#include "bench/problem/flops.h"
#include "bench/results/privacy.h"
#include "bench/run/coordinator/resume.h"
#include "bench/run/coordinator/saved_tensors.h"

namespace sdpa {
namespace {

// Where a mask_mod has other values at the same sizes, that is the change to name.
void refuse_changed_mask(const std::vector<JournalEntry>& entries, const Plan& plan) {
  const auto question = [](const Case& c) {
    return std::tuple(c.mask_mod.function, c.batch, c.heads, c.seq_q, c.seq_kv);
  };
  std::map<decltype(question(Case())), std::string> digests;
  for (const PlannedCase& planned : plan.cases)
    digests[question(planned.problem)] = planned.problem.mask_mod.digest;
  for (const JournalEntry& entry : entries) {
    for (const Result& result : entry.results) {
      const MaskMod& mask = result.problem.mask_mod;
      const auto now = digests.find(question(result.problem));
      if (now != digests.end() && now->second != mask.digest)
        refuse_to_resume(fmt::format("the values of the mask {} changed", mask.function));
    }
  }
}

void require_room_for_tensors(const std::filesystem::path& folder, const Plan& plan,
                              const JobOptions& options) {
  if (!std::filesystem::exists(folder / "tensors")) return;
  std::set<std::string> inputs;
  Words tensors;
  for (const PlannedCase& planned : plan.cases) {
    if (options.folder.force && !planned.problem.inputs.empty())
      inputs.insert(planned.problem.inputs);
    for (const BackendInfo& backend : plan.header.backends) {
      if (options.save_tensors) tensors.push_back(tensors_file(planned.id, backend.name));
    }
  }
  require_no_tensors_lost(folder, tensors, inputs);
}

}  // namespace

Job::Job(Plan plan, const JobOptions& options, JobCallbacks callbacks)
    : callbacks_(std::move(callbacks)),
      setup_{plan.device, resolve(plan.header.measure, parse_device(plan.device)), plan.mode},
      folder_(options.folder, plan.header.name, callbacks_.reports) {
  Run& header = plan.header;
  header.started = fmt::format("{:%Y-%m-%dT%H:%M:%SZ}", fmt::gmtime(std::time(nullptr)));
  header.measure = setup_.measure;
  require_room_for_tensors(folder(), plan, options);
  pool_.emplace(setup_, header.backends, plan.python,
                [this](const std::string& name) { return folder_.open_log(name); });
  if (plan.last_backend_is_optional) leave_out_optional_backend();
  require_fitting_build();
  header.backends = pool_->backends();
  header.environment.merge(Facts(pool_->environment()));
  header.environment["build"] = pool_->code().add_program();
  if (!options.with_names) header.environment["host"] = hashed_host(header.environment["host"]);
  const std::vector<JournalEntry> finished = start_or_resume(plan, options.folder.resume);
  coordinator_.emplace(std::move(plan),
                       SessionOptions{setup_, folder(), options.save_tensors, options.fail_fast},
                       *pool_, folder_.journal(), callbacks_.on_progress);
  coordinator_->restore(finished);
  folder_.resume();
}

// A refusal's first line says it all. After a crash, the cause is in what was printed.
void Job::leave_out_optional_backend() {
  const BackendWorker& worker = pool_->workers().back();
  if (worker.client || worker.info.required) return;
  std::string why = worker.info.unavailable;
  if (worker.absent == Status::unsupported) why = why.substr(0, why.find('\n'));
  callbacks_.on_message(fmt::format("{} is left out: {}", worker.info.name, why));
  pool_->workers().pop_back();
}

// A build that does not fit the GPU still serves the backends that bring their own CUDA.
void Job::require_fitting_build() {
  const auto why = pool_->environment().find(kNoNativeBackends);
  if (why == pool_->environment().end()) return;
  const auto is_native = [](const BackendWorker& worker) {
    return is_own_backend(worker.info.use, true);
  };
  const auto can_run = [](const BackendWorker& worker) { return worker.client.has_value(); };
  if (std::ranges::none_of(pool_->workers(), is_native)) return;
  const std::string message = "the native CUDA backends cannot run: " + why->second;
  if (std::ranges::none_of(pool_->workers(), can_run)) throw InputError(message);
  callbacks_.on_message("warning: " + message);
}

// Without a toolkit, only a Python backend's worker may have a cuBLAS.
std::optional<Peaks> Job::measure_peaks(const Plan& plan) {
  // Without times, peaks only tell whether a case is too long to try.
  const auto is_small = [](const PlannedCase& planned) {
    const Work work = rough_work(planned.problem);
    return work.useful < 10'000'000'000 && work.bytes < 100'000'000;
  };
  const bool is_idle = !plan.mode.timed && std::ranges::all_of(plan.cases, is_small);
  const Reply reply = pool_->device().ask({.operation = Operation::peaks, .untimed = is_idle});
  if (reply.peaks) return reply.peaks;
  for (BackendWorker& worker : pool_->workers()) {
    if (setup_.device == "cpu" || !worker.client || !runs_in_python(worker.info)) continue;
    if (auto peaks = worker.client->ask({Operation::peaks}).peaks) return peaks;
  }
  callbacks_.on_message(
      "warning: no roofline and no estimates, since the peaks could not be measured: " +
      reply.reason);
  return std::nullopt;
}

// Returns what an earlier attempt finished, whose header the plan then takes over.
std::vector<JournalEntry> Job::start_or_resume(Plan& plan, bool resume) {
  Run& header = plan.header;
  JournalContents earlier = resume ? folder_.journal().resume() : JournalContents();
  if (!earlier.head) {
    if (!plan.mode.profile) header.peaks = measure_peaks(plan);
    folder_.start(header);
    return {};
  }
  if (earlier.head->plan != header.plan) refuse_changed_mask(earlier.entries, plan);
  require_resumable(*earlier.head, header);
  if (!header.label.empty()) earlier.head->label = header.label;
  earlier.head->baseline = header.baseline;
  earlier.head->threshold = header.threshold;
  header = std::move(*earlier.head);
  const auto count = std::ranges::count(earlier.entries, false, &JournalEntry::unfinished);
  const char* unit = header.measure.sessions > 1 ? "finished measurement" : "finished case";
  callbacks_.on_message(
      fmt::format("Resuming {}, after {}", folder().string(), quantity(count, unit)));
  return std::move(earlier.entries);
}

Run Job::run() {
  try {
    coordinator_->run_cases();
    coordinator_->run_follow_ups();
    coordinator_->recheck(callbacks_.cases_to_recheck);
    Run run = coordinator_->results();
    coordinator_->shrink_failures(run);
    return run;
  } catch (const CodeChanged& error) {
    failure_ = std::string(error.what()) + "; start again with --force, or restore it and --resume";
  } catch (const std::runtime_error& error) {
    failure_ = std::string(error.what()) + kResumeAdvice;
  }
  Run run = coordinator_->results();
  run.complete = false;
  return run;
}

}  // namespace sdpa
