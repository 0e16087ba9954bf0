// `sdpa-bench report`: merges shards or sets runs side by side, and writes the reports again.
#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <filesystem>
#include <memory>

#include "bench/base/errors.h"
#include "bench/cli/console.h"
#include "bench/cli/flags.h"
#include "bench/report/comparison/formats.h"
#include "bench/report/reports.h"
#include "bench/results/format.h"
#include "bench/results/merge.h"
#include "bench/run/output_folder.h"

namespace sdpa {
namespace {

namespace fs = std::filesystem;

struct ReportOptions {
  std::vector<std::string> inputs;
  std::string out;
  std::string baseline;
  bool force = false;
  ReportFlags reports;
};

// A merged run says only that it is incomplete.
std::string name_unfinished(const std::vector<Run>& runs, const std::vector<std::string>& inputs) {
  std::string lines;
  for (std::size_t i = 0; i < runs.size(); ++i) {
    const std::optional<Shard>& shard = runs[i].shard;
    if (!shard || runs[i].complete) continue;
    lines +=
        fmt::format("Shard {}/{} in {} is unfinished; its command with --resume continues it.\n",
                    shard->index, shard->count, folder_of(inputs[i]).string());
  }
  return lines;
}

ExitStatus make_report(const ReportOptions& options) {
  if (options.out.empty() && options.inputs.size() > 1) {
    throw InputError("several runs need --out DIR");
  }
  const fs::path out = options.out.empty() ? folder_of(options.inputs[0]) : fs::path(options.out);
  std::vector<Run> runs;
  runs.reserve(options.inputs.size());
  for (const std::string& input : options.inputs) runs.push_back(read_run_for(input, out));
  if (fs::exists(out) && !fs::is_directory(out)) {
    throw InputError(fmt::format("--out: {} is not a folder", out.string()));
  }
  const std::string unfinished = name_unfinished(runs, options.inputs);
  Run run = combine(std::move(runs));
  if (!options.baseline.empty()) set_baseline(run, options.baseline);
  ReportFolder folder(out);
  const bool has_junit = !run.threshold && std::ranges::none_of(run.results, has_time);
  folder.require_replaceable(
      report_files(run.threshold.has_value(), !run.trace.empty(), has_junit));
  if (holds_another_run(out, run, options.inputs)) {
    if (!options.force) {
      throw InputError(fmt::format(
          "{} holds the results of another run; choose another --out, or replace them with --force",
          out.string()));
    }
    OutputFolder({.out = out, .force = true}, "", {.remove = remove_reports}).clear_for(run);
  }

  if (!options.baseline.empty() || !is_stored_in(out, options.inputs))
    folder.write("results.json", run_to_text(run));
  run = options.reports.shown(std::move(run));
  write_reports(run, folder, options.reports.allow_inconclusive, has_junit);
  print(terminal_report(run, out, options.reports.tables));
  fmt::print(stderr, "{}Report: {}\n", unfinished, (out / "report.html").string());
  Outcome outcome = Outcome::passed;
  const std::vector<Run> wholes = run.parts.empty() ? std::vector{run} : parts_of(run);
  // Each would otherwise only say that the other's shards are missing.
  for (const std::vector<Difference>& what : unmerged_differences(wholes)) {
    say("sdpa-bench: shards were not merged; they differ in " + differences_text(what));
  }
  for (const Run& whole : wholes) {
    say_shortfalls(whole);
    outcome = worse_of(outcome, outcome_of(whole));
  }
  return options.reports.status_of(outcome);
}

}  // namespace

Command add_report(CLI::App& app) {
  const auto options = std::make_shared<ReportOptions>();
  CLI::App* parser = app.add_subcommand(
      "report", "Merge shards or set runs side by side, and write the reports again");
  parser->add_option("results", options->inputs, "Each a results.json, or its folder")->required();
  parser->add_option("--out", options->out, "The folder to write; for one run, its own by default");
  parser->add_option("--baseline", options->baseline, "The backend that speed-ups are over");
  parser->add_flag("--force", options->force, "Replace another run's results in the folder");
  add_tables_flag(*parser, options->reports);
  add_names_flag(*parser, options->reports);
  add_inconclusive_flag(*parser, options->reports);
  return {parser, [options] { return make_report(*options); }};
}

}  // namespace sdpa
