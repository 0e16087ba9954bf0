// `sdpa-bench compare`: the regression gate, between two runs or within a paired one.
#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <memory>

#include "bench/base/errors.h"
#include "bench/cli/commands.h"
#include "bench/cli/gate_flags.h"
#include "bench/report/comparison/formats.h"
#include "bench/results/format.h"

namespace sdpa {
namespace {

struct CompareOptions {
  std::string base;
  std::string next;
  bool allow_unlike = false;
  VerdictOptions verdict;
};

Run read_gateable(const std::string& path, const CompareOptions& options) {
  Run run = options.verdict.reports.shown(read_run(path));
  require_gateable(run, path);
  return run;
}

ExitStatus give_verdict(const Comparison& comparison, const VerdictOptions& options) {
  const bool allowed = options.reports.allow_inconclusive;
  if (!options.out.empty()) {
    ReportFolder folder(options.out);
    folder.require_replaceable(comparison_files());
    write_comparison(comparison, folder, allowed);
  }
  print(options.format == "json"    ? comparison_json(comparison)
        : options.format == "junit" ? comparison_junit(comparison, allowed)
                                    : options.text_of(comparison_document(comparison)));
  return options.reports.status_of(comparison.outcome());
}

ExitStatus gate_one(const CompareOptions& options) {
  Run run = read_gateable(options.base, options);
  if (!run.threshold) {
    throw InputError(fmt::format(
        "give a second run to compare with: {} is not a paired run, which --threshold makes",
        options.base));
  }
  if (options.verdict.threshold) run.threshold = options.verdict.threshold;
  return give_verdict(compare_paired(run), options.verdict);
}

ExitStatus gate_two(const CompareOptions& options) {
  const Run before = read_gateable(options.base, options);
  const Run after = read_gateable(options.next, options);
  const Comparison comparison =
      compare_runs(before, after, options.verdict.threshold.value_or(kUsualThreshold));
  if (!comparison.unlike.empty() && !options.allow_unlike) {
    throw InputError(fmt::format(
        "the runs were measured under unlike conditions: {}; --allow-unlike compares them anyway",
        differences_text(comparison.unlike)));
  }
  return give_verdict(comparison, options.verdict);
}

}  // namespace

Command add_compare(CLI::App& app) {
  const auto options = std::make_shared<CompareOptions>();
  CLI::App* parser =
      app.add_subcommand("compare", "Fail if a run is slower than another, or has lost a result");
  parser->add_option("base", options->base, "A results.json, or its folder")->required();
  parser->add_option("new", options->next, "The later run; without it, BASE must be a paired run");
  parser->add_flag("--allow-unlike,--force", options->allow_unlike,
                   "Compare runs whose device, timer, cache, load, launch or threads differ");
  add_inconclusive_flag(*parser, options->verdict.reports);
  add_verdict_options(*parser, options->verdict, "The slowdown that is tolerated (default: 5)",
                      {"terminal", "markdown", "json", "junit"});
  return {parser,
          [options] { return options->next.empty() ? gate_one(*options) : gate_two(*options); }};
}

}  // namespace sdpa
