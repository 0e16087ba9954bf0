// `sdpa-bench verdict`: what a stored run comes to. It writes nothing.
#include <CLI/CLI.hpp>
#include <memory>

#include "bench/base/errors.h"
#include "bench/cli/flags.h"
#include "bench/gate/comparison.h"
#include "bench/report/reports.h"
#include "bench/results/format.h"
#include "bench/results/merge.h"

namespace sdpa {
namespace {

struct ShowOptions {
  std::string input;
  std::string baseline;
  ReportFlags reports;
};

ExitStatus show_verdict(const ShowOptions& options) {
  Run run = options.reports.shown(read_run(options.input));
  if (!run.parts.empty()) {
    throw InputError(options.input +
                     " holds several runs side by side; give one of those runs instead");
  }
  if (!options.baseline.empty()) set_baseline(run, options.baseline);
  const std::string screen = run.coverage.empty()
                                 ? terminal_report(run, options.input, options.reports.tables)
                                 : terminal_check(run);
  print(options.reports.json ? verdict_json(run, options.input, screen) : screen);
  say_shortfalls(run);
  return options.reports.status_of(outcome_of(run));
}

}  // namespace

Command add_verdict(CLI::App& app) {
  const auto options = std::make_shared<ShowOptions>();
  CLI::App* parser = app.add_subcommand("verdict", "Say what to use, from a stored run");
  parser->add_option("results", options->input, "A results.json, or its folder")->required();
  parser->add_option("--baseline", options->baseline, "The backend that you run today");
  add_tables_flag(*parser, options->reports);
  add_json_flag(*parser, options->reports);
  add_names_flag(*parser, options->reports);
  return {parser, [options] { return show_verdict(*options); }};
}

}  // namespace sdpa
