// `sdpa-bench run`, and `support` and `check`, which are the same without timing.
#include <CLI/CLI.hpp>
#include <memory>

#include "bench/cli/flags.h"
#include "bench/config/planner.h"
#include "bench/gate/comparison.h"
#include "bench/gate/rechecks.h"
#include "bench/report/models.h"
#include "bench/report/reports.h"
#include "bench/results/format.h"
#include "bench/run/coordinator/interrupt.h"
#include "bench/run/job.h"

namespace sdpa {
namespace {

struct RunFlags {
  Arguments arguments;
  JobOptions job;
  ReportFlags reports;
};

std::string screen_of(const Run& run, const RunFlags& flags, const std::string& folder) {
  const Mode& mode = flags.arguments.mode;
  if (flags.arguments.hard_cases) return terminal_check(run);
  if (!mode.timed || mode.profile) return terminal_support(run);
  return terminal_report(run, folder, flags.reports.tables);
}

ExitStatus execute_run(RunFlags flags) {
  Plan plan = make_plan(flags.arguments, choose_device);
  if (std::string models = models_text(plan.header.models); !models.empty()) {
    models.pop_back();
    say(models);
  }
  for (const std::string& warning : plan.warnings) say("warning: " + warning);

  const bool has_junit = !plan.mode.timed;
  const Words files = report_files(plan.header.threshold.has_value(), plan.mode.trace, has_junit);
  ProgressLine progress;
  flags.job.with_names = flags.reports.with_names;
  catch_interrupts();
  Job job(std::move(plan), flags.job,
          {.on_message = say,
           .on_progress = [&](const Progress& now) { progress.show(now); },
           .cases_to_recheck = cases_to_recheck,
           .reports = {[&](const auto& folder) { ReportFolder(folder).require_replaceable(files); },
                       remove_reports}});
  const Run run = flags.reports.shown(job.run());
  ProgressLine::clear();
  if (job.failure().empty()) {
    release_interrupts();
  } else if (was_interrupted()) {
    say("Interrupted; writing the reports. Ctrl-C again skips them.");
  }

  try {
    ReportFolder folder(job.folder());
    folder.write("results.json", run_to_text(run));
    write_reports(run, folder, flags.reports.allow_inconclusive, has_junit);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(job.failure().empty() ? std::string(error.what()) + kResumeAdvice
                                                   : job.failure());
  }
  const std::string screen = screen_of(run, flags, job.folder());
  print(flags.reports.json ? verdict_json(run, job.folder(), screen) : screen);
  say("Report: " + (job.folder() / "report.html").string());
  if (!job.failure().empty()) throw std::runtime_error(job.failure());
  say_shortfalls(run);
  return flags.reports.status_of(outcome_of(run));
}

Command add_command(CLI::App* parser, const std::shared_ptr<RunFlags>& flags) {
  add_backend_flags(*parser, flags->arguments.backends);
  add_case_flags(*parser, flags->arguments);
  add_setting_flag(*parser, flags->arguments, "--threads", "measure.threads",
                   "Threads of every CPU backend");
  add_setting_flag(*parser, flags->arguments, "--label", "label", "Tells this run from others");
  add_setting_flag(*parser, flags->arguments, "--baseline", "baseline",
                   "The backend that you run today (default: torch.auto)");
  parser->add_option("--out", flags->job.folder.out,
                     "The folder to write (default: reports/<name>/<time>)");
  auto* resume =
      parser->add_flag("--resume", flags->job.folder.resume, "Continue the run in the folder");
  parser->add_flag("--force", flags->job.folder.force, "Replace the run in the folder")
      ->excludes(resume);
  parser->add_option("--shard", flags->arguments.shard, "Do one part of the cases, from 0")
      ->type_name("I/N");
  parser->add_flag("--quick", flags->arguments.mode.quick, "Verified, but with few rounds");
  parser->add_flag("--fail-fast", flags->job.fail_fast,
                   "Skip a backend's cases after its first fault");
  parser->add_flag("--save-tensors", flags->job.save_tensors,
                   "Keep inputs, outputs and references as safetensors");
  parser->add_flag("--trace", flags->arguments.mode.trace, "Write trace.json, for Perfetto");
  add_code_flags(*parser, flags->arguments);
  add_names_flag(*parser, flags->reports);
  add_json_flag(*parser, flags->reports);
  return {parser, [flags] { return execute_run(*flags); }};
}

}  // namespace

Command add_run(CLI::App& app) {
  const auto flags = std::make_shared<RunFlags>();
  CLI::App* parser = app.add_subcommand("run", "Verify, time and report");
  Command command = add_command(parser, flags);
  add_tables_flag(*parser, flags->reports);
  auto* counters =
      parser->add_flag("--counters", flags->arguments.counters, "Read the hardware's counters");
  auto* threshold = add_threshold_flag(*parser, flags->arguments.threshold,
                                       "Fail where a backend is this much slower than its base");
  add_inconclusive_flag(*parser, flags->reports);
  add_project_flags(*parser, flags->arguments.project);
  auto* against =
      parser
          ->add_option("--against", flags->arguments.against,
                       "Hold the backends to those of this build folder, Python or copy")
          ->type_name("PATH");
  parser
      ->add_flag("--profile", flags->arguments.mode.profile,
                 "Make one warmed call per result for Nsight, and time none")
      ->excludes(counters)
      ->excludes(threshold)
      ->excludes(against);
  return command;
}

Command add_support(CLI::App& app) {
  return add_command(app.add_subcommand("support", "Verify only: the support matrix"),
                     std::make_shared<RunFlags>(RunFlags{{.mode = {.timed = false}}}));
}

Command add_check(CLI::App& app) {
  return add_command(
      app.add_subcommand("check", "Verify backends on the built-in hard cases"),
      std::make_shared<RunFlags>(RunFlags{{.hard_cases = true, .mode = {.timed = false}}}));
}

}  // namespace sdpa
