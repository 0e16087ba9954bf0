// `sdpa-bench history`: trends and change points over many runs.
#include "bench/report/history.h"

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <memory>

#include "bench/cli/commands.h"
#include "bench/cli/gate_flags.h"
#include "bench/results/conditions.h"
#include "bench/results/format.h"

namespace sdpa {
namespace {

struct HistoryOptions {
  std::vector<std::string> inputs;
  VerdictOptions verdict;
};

ExitStatus show_history(const HistoryOptions& options) {
  HistoryBuilder builder;
  for (const std::string& input : options.inputs) {
    for (const auto& file : results_files_in(input)) {
      const Run run = options.verdict.reports.shown(read_run(file));
      require_gateable(run, file);
      builder.add(run);
    }
  }
  const VerdictOptions& verdict = options.verdict;
  const History history = std::move(builder).finish(verdict.threshold.value_or(kUsualLeastChange));
  if (!verdict.out.empty()) write_history(history, ReportFolder(verdict.out));
  fmt::print("{}", verdict.format == "json" ? history_json(history)
                                            : verdict.text_of(history_document(history)));
  if (verdict.out.empty() && verdict.format == "terminal") {
    fmt::print(stderr, "For the charts, add --out DIR.\n");
  }
  return kFine;
}

}  // namespace

Command add_history(CLI::App& app) {
  const auto options = std::make_shared<HistoryOptions>();
  CLI::App* parser = app.add_subcommand("history", "Find steps and creeps in time over many runs");
  parser
      ->add_option("results", options->inputs,
                   "Each a results.json, its folder, or a folder of such folders")
      ->required();
  add_verdict_options(*parser, options->verdict, "The smallest change to list (default: 1)",
                      {"terminal", "markdown", "json"});
  return {parser, [options] { return show_history(*options); }};
}

}  // namespace sdpa
