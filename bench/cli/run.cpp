// `sdpa-bench run`, and `support` and `check`, which are the same without timing.
#include <CLI/CLI.hpp>
#include <memory>

#include "bench/cli/execution.h"
#include "bench/report/reports.h"

namespace sdpa {
namespace {

Command add_command(CLI::App* parser, const std::shared_ptr<RunFlags>& flags,
                    std::string (*table)(const Run&)) {
  add_backend_flags(*parser, flags->backends);
  add_case_flags(*parser, flags->request);
  add_setting_flag(*parser, flags->request, "--threads", "measure.threads",
                   "Threads of every CPU backend");
  add_setting_flag(*parser, flags->request, "--label", "label", "Tells this run from others");
  add_setting_flag(*parser, flags->request, "--baseline", "baseline",
                   "The backend that speed-ups are over");
  parser->add_option("--out", flags->folder.out,
                     "The folder to write (default: reports/<name>/<time>)");
  auto* resume =
      parser->add_flag("--resume", flags->folder.resume, "Continue the run in the folder");
  parser->add_flag("--force", flags->folder.force, "Replace the run in the folder")
      ->excludes(resume);
  parser->add_option("--shard", flags->shard, "Do one part of the cases, from 0")->type_name("I/N");
  parser->add_flag("--quick", flags->request.quick, "Verified, but with few rounds");
  parser->add_flag("--fail-fast", flags->fail_fast, "Skip a backend's cases after its first fault");
  parser->add_flag("--save-tensors", flags->save_tensors,
                   "Keep inputs, outputs and references as safetensors");
  parser->add_flag("--trace", flags->trace, "Write trace.json, for Perfetto");
  parser->add_flag("--allow-code", flags->allow_code, "Let a config name libraries and scripts");
  add_names_flag(*parser, flags->reports);
  return {parser, [flags, table] {
            return execute_run(*flags, flags->profile ? terminal_support : table);
          }};
}

}  // namespace

Command add_run(CLI::App& app) {
  const auto flags = std::make_shared<RunFlags>();
  CLI::App* parser = app.add_subcommand("run", "Verify, time and report");
  Command command = add_command(parser, flags, terminal_report);
  auto* counters = parser->add_flag("--counters", flags->counters, "Read the hardware's counters");
  auto* threshold = add_threshold_flag(*parser, flags->threshold,
                                       "Fail where a backend is this much slower than its base");
  add_inconclusive_flag(*parser, flags->reports);
  auto* against =
      parser
          ->add_option("--against", flags->against,
                       "Hold the backends to those of this build folder, or this Python")
          ->type_name("PATH");
  parser
      ->add_flag("--profile", flags->profile,
                 "Make one warmed call per result for Nsight, and time none")
      ->excludes(counters)
      ->excludes(threshold)
      ->excludes(against);
  return command;
}

Command add_support(CLI::App& app) {
  return add_command(app.add_subcommand("support", "Verify only: the support matrix"),
                     std::make_shared<RunFlags>(RunFlags{.timed = false}), terminal_support);
}

Command add_check(CLI::App& app) {
  return add_command(
      app.add_subcommand("check", "Verify backends on the built-in hard cases"),
      std::make_shared<RunFlags>(RunFlags{.request = {.hard_cases = true}, .timed = false}),
      terminal_check);
}

}  // namespace sdpa
