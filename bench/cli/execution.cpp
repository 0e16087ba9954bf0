#include "bench/cli/execution.h"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <algorithm>
#include <ctime>
#include <set>

#include "bench/base/text.h"
#include "bench/base/values.h"
#include "bench/config/twins.h"
#include "bench/gate/comparison.h"
#include "bench/gate/rechecks.h"
#include "bench/report/reports.h"
#include "bench/results/format.h"
#include "bench/results/privacy.h"
#include "bench/run/coordinator/coordinator.h"
#include "bench/run/coordinator/interrupt.h"
#include "bench/run/coordinator/progress.h"
#include "bench/run/coordinator/shard.h"

namespace sdpa {
namespace {

constexpr int kSessionsOfAGate = 4;
constexpr const char* kOptionalBackend = "torch.auto";
constexpr const char* kResumeAdvice =
    "; what is finished is in the journal, and --resume continues";

std::optional<Shard> read_shard(const std::string& text) {
  if (text.empty()) return std::nullopt;
  return parse_flag_value(text, "", "--shard").read([](const std::string& value) {
    const auto parts = split(value, "/");
    if (parts.size() != 2) throw InputError(fmt::format("'{}' is not I/N, such as 0/4", value));
    const auto count = static_cast<int>(parse_integer(parts[1], 1, 10000));
    return Shard{static_cast<int>(parse_integer(parts[0], 0, count - 1)), count};
  });
}

Measure measure_of(const Plan& plan, const RunFlags& flags) {
  Measure measure = plan.measure;
  measure.counters = measure.counters || flags.counters;
  if (flags.threshold && measure.sessions == 1) measure.sessions = kSessionsOfAGate;
  if (!flags.timed || flags.profile) measure.sessions = 1;
  return measure;
}

// Returns whether they are the default ones.
bool choose_backends(const BackendFlags& flags, bool cuda, Plan& plan) {
  if (!flags.backends.empty()) plan.backends = read_backend_flags(flags.backends, plan.backends);
  const bool by_default = plan.backends.empty();
  if (by_default) {
    plan.backends = own_backends(cuda);
    plan.backends.push_back({kOptionalBackend, kOptionalBackend});
  }
  apply_option_flags(flags.options, plan.backends);
  for (const BackendInfo& backend : plan.backends) {
    try {
      declared_accuracy(backend.options, DType::fp32);
    } catch (const InputError& error) {
      throw InputError(
          fmt::format("backend {}: option {}: {}", backend.name, kAccuracyOption, error.what()));
    }
  }
  return by_default;
}

// A config's own baseline may be among the backends that --backend leaves out.
std::string baseline_of(Plan& plan, const RunFlags& flags) {
  const bool is_flag =
      std::ranges::count(flags.request.settings, "baseline", &Request::Setting::key) > 0;
  const bool is_there =
      std::ranges::count(plan.backends, usual_backend_name(plan.baseline), &BackendInfo::name) > 0;
  if (plan.baseline.empty() || (!is_flag && !is_there && !flags.backends.backends.empty()))
    return "";
  return find_backend(plan.backends, plan.baseline, "baseline").name;
}

void require_pairs(const Run& run) {
  const auto has_partner = [&](const BackendInfo& backend) {
    return !partner_of(run, backend.name).empty();
  };
  if (std::ranges::any_of(run.backends, has_partner)) return;
  throw InputError(
      "--threshold needs backends to compare: give --baseline, or a backend named NAME@base");
}

// Without a toolkit, only a Python backend's worker may have a cuBLAS.
std::optional<Peaks> measure_peaks(Team& team, bool cuda) {
  const Reply reply = team.device().ask({Operation::peaks});
  if (reply.peaks) return reply.peaks;
  for (Member& member : team.members()) {
    if (!cuda || !member.client || !runs_in_python(member.info)) continue;
    if (auto peaks = member.client->ask({Operation::peaks}).peaks) return peaks;
  }
  say("warning: no roofline and no estimates, since the peaks could not be measured: " +
      plain(reply.reason));
  return std::nullopt;
}

// A refusal's first line says it all. After a crash, the cause is in what was printed.
void leave_out_optional_backend(Team& team) {
  const Member& member = team.members().back();
  if (member.client || member.info.required) return;
  std::string why = member.info.unavailable;
  if (member.absent == Status::unsupported) why = why.substr(0, why.find('\n'));
  say(fmt::format("{} is left out: {}", kOptionalBackend, plain(why)));
  team.members().pop_back();
}

// A build that does not fit the GPU still serves the backends that bring their own CUDA.
void require_fitting_build(Team& team) {
  const auto why = team.environment().find(kNoNativeBackends);
  if (why == team.environment().end()) return;
  const auto is_native = [](const Member& member) { return is_own_backend(member.info.use, true); };
  const auto can_run = [](const Member& member) { return member.client.has_value(); };
  if (std::ranges::none_of(team.members(), is_native)) return;
  const std::string message = "the native CUDA backends cannot run: " + why->second;
  if (std::ranges::none_of(team.members(), can_run)) throw InputError(message);
  say("warning: " + plain(message));
}

// Returns the run's description: this one's, or that of the run which it continues.
Run start_or_resume(Run head, const RunFlags& flags, Team& team, OutputFolder& folder,
                    std::vector<JournalEntry>& finished) {
  if (flags.folder.resume) {
    JournalContents contents = folder.journal().resume();
    if (contents.head) {
      require_resumable(*contents.head, head);
      finished = std::move(contents.entries);
      if (!head.label.empty()) contents.head->label = head.label;
      contents.head->baseline = head.baseline;
      contents.head->threshold = head.threshold;
      const char* unit = head.measure.sessions > 1 ? "finished measurement" : "finished case";
      say(fmt::format(
          "Resuming {}, after {}", folder.path().string(),
          quantity(std::ranges::count(finished, false, &JournalEntry::unfinished), unit)));
      return *contents.head;
    }
  }
  if (!flags.profile) head.peaks = measure_peaks(team, head.environment.at("device_id") != "cpu");
  folder.start(head);
  return head;
}

void require_room(const OutputFolder& folder, const Plan& plan, const RunFlags& flags) {
  if (!std::filesystem::exists(folder.path() / "tensors")) return;
  std::set<std::string> inputs;
  Words tensors;
  for (const PlannedCase& planned : plan.cases) {
    if (flags.folder.force && !planned.problem.inputs.empty())
      inputs.insert(planned.problem.inputs);
    for (const BackendInfo& backend : plan.backends) {
      if (flags.save_tensors) tensors.push_back(tensors_file(planned.id, backend.name));
    }
  }
  folder.require_no_tensors_lost(tensors, inputs);
}

// Whatever stops the work, what is finished is reported.
Run work(Coordinator& coordinator, OutputFolder& folder, bool is_gate, std::string& failure) {
  try {
    coordinator.carry_out(folder.journal());
    coordinator.follow_up(folder.journal());
    if (is_gate) coordinator.recheck(folder.journal(), cases_to_recheck);
    Run run = coordinator.run();
    coordinator.shrink_failures(run);
    release_interrupts();
    return run;
  } catch (const CodeChanged& error) {
    failure = std::string(error.what()) + "; start again with --force, or restore it and --resume";
  } catch (const std::runtime_error& error) {
    failure = std::string(error.what()) + kResumeAdvice;
  }
  if (was_interrupted()) say("Interrupted; writing the reports. Ctrl-C again skips them.");
  Run run = coordinator.run();
  run.complete = false;
  return run;
}

}  // namespace

ExitStatus execute_run(RunFlags flags, std::string (*table)(const Run&)) {
  flags.request.code = flags.allow_code ? Code::allowed : Code::refused;
  if (!flags.against.empty()) flags.threshold = flags.threshold.value_or(kUsualThreshold);
  Plan plan = make_plan(flags.request);
  Run head{.name = plan.name,
           .label = plan.label,
           .started = fmt::format("{:%Y-%m-%dT%H:%M:%SZ}", fmt::gmtime(std::time(nullptr))),
           .threshold = flags.threshold,
           .shard = read_shard(flags.shard),
           .steps = plan.steps};
  const std::string device = choose_device(flags.backends);
  const bool by_default = choose_backends(flags.backends, device != "cpu", plan);
  if (!flags.against.empty()) add_twins(plan.backends, flags.against, device != "cpu");
  head.baseline = baseline_of(plan, flags);
  head.backends = plan.backends;
  for (BackendInfo& backend : plan.backends) {
    const bool is_named = !by_default || !backend.options.empty() || backend.name == head.baseline;
    backend.required = is_named && !is_twin(head, backend.name);
  }
  if (head.threshold) require_pairs(head);
  plan.measure = measure_of(plan, flags);
  head.measure = resolve(plan.measure, parse_device(device));
  const Setup setup{device,        head.measure, flags.timed, flags.request.quick,
                    flags.profile, flags.trace};
  head.plan = digest_of(plan, setup);
  if (head.shard) plan.cases = shard_of(std::move(plan.cases), *head.shard);
  if (head.shard && head.shard->count > 1) plan.add_cases = nullptr;
  for (const std::string& warning : plan.warnings) say("warning: " + plain(warning));

  const std::string python = choose_python(flags.backends);
  catch_interrupts();
  OutputFolder folder(flags.folder, plan.name,
                      report_files(head.threshold.has_value(), flags.trace));
  require_room(folder, plan, flags);
  Team team(setup, plan.backends, python,
            [&](const std::string& name) { return folder.open_log(name); });
  if (by_default) leave_out_optional_backend(team);
  require_fitting_build(team);
  head.environment = team.environment();
  head.environment["build"] = team.code().add_program();
  if (!flags.reports.with_names) head.environment["host"] = hashed_host(head.environment["host"]);
  head.backends = team.backends();
  std::vector<JournalEntry> finished;
  head = start_or_resume(std::move(head), flags, team, folder, finished);
  Coordinator coordinator(std::move(plan),
                          {setup, folder.path(), flags.save_tensors, flags.fail_fast}, team, head);
  coordinator.restore(finished);
  folder.resume();

  std::string failure;
  const Run run =
      flags.reports.shown(work(coordinator, folder, head.threshold.has_value(), failure));
  try {
    ReportFolder reports(folder.path());
    reports.write("results.json", run_to_text(run));
    write_reports(run, reports, flags.reports.allow_inconclusive);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(failure.empty() ? std::string(error.what()) + kResumeAdvice : failure);
  }
  print(table(run));
  say("Report: " + plain((folder.path() / "report.html").string()));
  if (!failure.empty()) throw std::runtime_error(failure);
  say_shortfalls(run);
  return flags.reports.status_of(outcome_of(run));
}

void say_shortfalls(const Run& run) {
  for (const std::string& reason : shortfalls_of(run)) say("sdpa-bench: " + plain(reason));
}

}  // namespace sdpa
