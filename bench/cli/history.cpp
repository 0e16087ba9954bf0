// `sdpa-bench history`: trends and change points over many runs.
#include "bench/report/history.h"

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <filesystem>
#include <memory>

#include "bench/base/errors.h"
#include "bench/cli/commands.h"
#include "bench/cli/verdict.h"
#include "bench/results/conditions.h"
#include "bench/results/format.h"

namespace sdpa {
namespace {

namespace fs = std::filesystem;

struct HistoryOptions {
  std::vector<std::string> inputs;
  VerdictOptions verdict;
};

// The results file that `input` names, or those of the runs in it.
std::vector<fs::path> files_of(const fs::path& input) {
  if (!fs::is_directory(input)) return {input};
  if (fs::exists(input / "results.json")) return {input / "results.json"};
  std::vector<fs::path> files;
  for (const fs::path& entry : fs::directory_iterator(input)) {
    if (fs::exists(entry / "results.json")) files.push_back(entry / "results.json");
  }
  if (files.empty()) {
    throw InputError(input.string() + " has no results.json, and no folder that has one");
  }
  std::ranges::sort(files);
  return files;
}

ExitStatus show_history(const HistoryOptions& options) {
  HistoryBuilder builder;
  for (const std::string& input : options.inputs) {
    for (const fs::path& file : files_of(input)) {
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
