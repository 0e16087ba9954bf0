// What a comparison says to people.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "bench/base/numbers.h"
#include "bench/gate/conclusion.h"
#include "bench/report/comparison/formats.h"
#include "bench/report/repro.h"
#include "bench/report/run/summary.h"
#include "bench/results/statistics.h"

namespace sdpa {
namespace {

// `side` is 0 for the old one.
std::string state_text(const Change& change, std::size_t side) {
  const Result* result = side == 0 ? change.before : change.after;
  if (!result) return "";
  if (change.ratio) return time_text(change.ratio->medians_us.at(side));
  return result->time ? time_text(result->time->median_us) : name_of(result->status);
}

// It says why, where the change is not the quotient of the two times beside it.
std::string remark_text(const Change& change, const Comparison& comparison) {
  constexpr double kRounding = 0.01;
  if (!change.ratio) return change.remark;
  const double plain = change.ratio->medians_us[1] / change.ratio->medians_us[0];
  if (std::abs(std::log(plain / change.ratio->value)) < kRounding) return change.remark;
  const bool by_round = comparison.is_paired() && were_interleaved(*change.before, *change.after);
  return fmt::format("{}{}the times alone differ by {}, and the change is {}", change.remark,
                     change.remark.empty() ? "" : "; ", change_text(plain),
                     by_round ? "taken round by round" : "net of the machine");
}

Section changes_section(const Comparison& comparison, const char* title, bool (*chosen)(Verdict)) {
  Table table{{{"case"}, kBackendColumn, {"verdict"}}};
  for (const char* column : {"before", "after", "change", "interval", "could see"}) {
    table.columns.push_back({column, true});
  }
  for (const Change& change : comparison.changes) {
    if (!chosen(change.verdict)) continue;
    if (change.verdict == Verdict::untimed && change.remark.empty()) continue;
    const auto& ratio = change.ratio;
    table.rows.push_back(
        {{change.any().id, change.any().backend, name_of(change.verdict), state_text(change, 0),
          state_text(change, 1), ratio ? change_text(ratio->value) : "",
          ratio ? interval_text(*ratio) : "", ratio ? change_text(ratio->detectable) : ""},
         remark_text(change, comparison)});
  }
  drop_empty_columns(table);
  return {fmt::format("{} ({})", title, table.rows.size()), std::move(table)};
}

Section environment_section(const Comparison& comparison) {
  Table table{{{"what"}, {"before"}, {"after"}}};
  for (const auto* list : {&comparison.unlike, &comparison.environment}) {
    for (const auto& [what, before, after] : *list) table.rows.push_back({{what, before, after}});
  }
  return {"What changed in the environment", std::move(table)};
}

std::string run_text(const char* role, const Run& run) {
  Words parts{title_of(run), run.started, clip(commit_of(run), 20)};
  std::erase(parts, "");
  return fmt::format("{}: {}, on {}", role, join(parts, ", "), settings_of(run).front());
}

std::string pairs_text(const Run& run) {
  Words pairs;
  for (const BackendInfo& backend : run.backends) {
    const std::string partner = partner_of(run, backend.name);
    if (!partner.empty()) pairs.push_back(backend.name + " against " + partner);
  }
  const Words alone = ungated_backends(run);
  return "Paired round by round: " + listing(pairs) +
         (alone.empty() ? "" : ". Not gated, for lack of a partner: " + listing(alone));
}

Words notes_of(const Comparison& comparison) {
  std::vector<double> detectable;
  std::vector<double> machine;
  for (const Change& change : comparison.changes) {
    if (!change.ratio) continue;
    detectable.push_back(change.ratio->detectable);
    if (change.ratio->machine) machine.push_back(*change.ratio->machine);
  }
  Words notes;
  if (!comparison.unlike.empty()) {
    notes.push_back("Compared under unlike conditions: " + differences_text(comparison.unlike));
  }
  if (detectable.empty()) return notes;
  notes.push_back(fmt::format(
      "The threshold is {:g}%. The smallest slowdown that could be seen, 19 times in 20, is {}{}.",
      100 * comparison.threshold, percent_text(median(detectable) - 1),
      detectable.size() == 1 ? ""
                             : fmt::format(" for a typical result and {} for the noisiest",
                                           percent_text(std::ranges::max(detectable) - 1))));
  if (!machine.empty()) {
    notes.push_back(
        fmt::format("The machine's time on the calibration workload changed by {}. "
                    "Each change is net of what its rounds are seen to feel of that.",
                    change_text(median(machine))));
  }
  return notes;
}

// A paired result is repeated with its partner and its gate.
std::string command_of(const Comparison& comparison) {
  if (comparison.changes.empty()) return "";
  const Change& change = comparison.changes.front();
  const Run& run = *comparison.after;
  const BackendInfo* backend = find_backend(run, change.any().backend);
  if (!fails(change.verdict) || !backend) return "";
  const BackendInfo* partner =
      comparison.is_paired() ? find_backend(run, partner_of(run, backend->name)) : nullptr;
  const Case& problem = change.any().problem;
  return join(partner ? paired_repro_command(run, *partner, *backend, problem)
                      : repro_command(run, *backend, problem, true),
              " ");
}

}  // namespace

std::string interval_text(const TimeRatio& ratio) {
  return change_text(ratio.interval[0]) + " to " + change_text(ratio.interval[1]);
}

std::string change_sentence(const Change& change) {
  std::string text =
      fmt::format("{} on {} is {}", change.any().backend, change.any().id, name_of(change.verdict));
  if (const auto& ratio = change.ratio) {
    text += fmt::format(": {} ({})", change_text(ratio->value), interval_text(*ratio));
  }
  return change.remark.empty() ? text : text + "; " + change.remark;
}

std::string differences_text(const std::vector<Difference>& differences) {
  const auto shown = [](const std::string& value) { return value.empty() ? "none" : value; };
  Words parts;
  for (const auto& [what, before, after] : differences) {
    parts.push_back(fmt::format("{} ({}, then {})", what, shown(before), shown(after)));
  }
  return one_line(listing(parts, 5));
}

Document comparison_document(const Comparison& comparison) {
  const Run& after = *comparison.after;
  Document document{
      .title = "Regression gate: " + title_of(after),
      .lines = comparison.is_paired()
                   ? Words{run_text("Run", after), pairs_text(after)}
                   : Words{run_text("Before", *comparison.before), run_text("After", after)},
      .sections = {changes_section(comparison, "Failures", fails),
                   changes_section(comparison, "Inconclusive",
                                   [](Verdict v) { return v == Verdict::inconclusive; }),
                   changes_section(comparison, "Other changes",
                                   [](Verdict v) {
                                     return outcome_of(v) == Outcome::passed &&
                                            v != Verdict::unchanged;
                                   }),
                   environment_section(comparison),
                   changes_section(comparison, "Unchanged",
                                   [](Verdict v) { return v == Verdict::unchanged; })},
      .verdict = verdict_text(comparison),
      .outcome = comparison.outcome(),
      .notes = notes_of(comparison),
      .command = command_of(comparison)};
  document.sections.back().is_minor = true;
  std::ranges::move(gate_advice(comparison), std::back_inserter(document.notes));
  return document;
}

Words comparison_files() { return {"compare.json", "compare.md", "compare.xml", "compare.html"}; }

void write_comparison(const Comparison& comparison, ReportFolder& folder, bool allow_inconclusive) {
  folder.write("compare.json", comparison_json(comparison));
  folder.write("compare.md", markdown_document(comparison_document(comparison)));
  folder.write("compare.xml", comparison_junit(comparison, allow_inconclusive));
  folder.write("compare.html", comparison_html(comparison));
}

}  // namespace sdpa
