#include "bench/gate/conclusion.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <cmath>

#include "bench/base/numbers.h"
#include "bench/gate/machine.h"

namespace sdpa {
namespace {

constexpr int kEnoughSessions = 4;

bool was_crowded(const Change& change, const Comparison& comparison) {
  return seen_interference(*change.before, *comparison.before) > 0 ||
         seen_interference(*change.after, *comparison.after) > 0;
}

std::string noise_advice(const Comparison& comparison, const std::vector<const Change*>& noisy) {
  double hidden = 0;
  double threshold = 0;
  bool is_crowded = false;
  for (const Change* change : noisy) {
    hidden = std::max(hidden, change->ratio->could_hide - 1);
    threshold = std::max({threshold, hidden / 2, change->ratio->value - 1});
    is_crowded = is_crowded || was_crowded(*change, comparison);
  }
  const int sessions =
      std::min(comparison.before->measure.sessions, comparison.after->measure.sessions);
  const int more = std::clamp(2 * sessions, kEnoughSessions, 100);
  Words cures;
  if (is_crowded) cures.emplace_back("measure while nothing else runs");
  if (!comparison.is_paired()) cures.emplace_back("interleave both builds in one run (--against)");
  cures.push_back(
      fmt::format("measure longer (--set sessions={0} --set min_rounds={1})", more, 6 * more));
  return fmt::format(
      "{} could hide a slowdown of up to {}. What would help: {}. As measured, --threshold {:g} "
      "would pass them.",
      quantity(noisy.size(), "result"), percent_text(hidden), join(cures, "; "),
      std::floor(100 * threshold) + 1);
}

}  // namespace

std::string verdict_text(const Comparison& comparison) {
  const std::vector<Change>& changes = comparison.changes;
  Words counts;
  for (std::size_t i = 0; i < changes.size();) {
    const auto count = std::ranges::count(changes, changes[i].verdict, &Change::verdict);
    counts.push_back(fmt::format("{} {}", count, name_of(changes[i].verdict)));
    i += count;  // they are sorted by verdict
  }
  Words reasons = comparison.outcome() == Outcome::failed ? comparison.failures : comparison.doubts;
  if (!counts.empty()) reasons.push_back(join(counts, ", "));
  std::string word = name_of(comparison.outcome());
  for (char& letter : word) letter = static_cast<char>(std::toupper(letter));
  return fmt::format("{}: {}.", word, join(reasons, "; "));
}

Finding gate_finding(const Run& run, bool is_part) {
  static const std::map<Outcome, Finding::Kind> kKindOf{
      {Outcome::passed, Finding::Kind::note},
      {Outcome::inconclusive, Finding::Kind::caution},
      {Outcome::failed, Finding::Kind::fault}};
  const Comparison comparison = compare_paired(run);
  const std::string verdict = verdict_text(comparison);
  return {kKindOf.at(comparison.outcome()),
          is_part ? "Regression gate of " + run.label + " " + verdict
                  : "Regression gate " + verdict + " See compare.html."};
}

Words gate_advice(const Comparison& comparison) {
  if (comparison.outcome() != Outcome::inconclusive) return {};
  std::vector<const Change*> noisy;
  std::size_t skipped = 0;
  std::size_t others = 0;
  for (const Change& change : comparison.changes) {
    if (change.verdict != Verdict::inconclusive) continue;
    if (change.ratio) {
      noisy.push_back(&change);
    } else {
      ++(change.after->status == Status::skipped ? skipped : others);
    }
  }
  Words advice;
  if (!noisy.empty()) advice.push_back(noise_advice(comparison, noisy));
  if (skipped > 0) {
    advice.push_back(quantity(skipped, "result") +
                     " had no time on either side, and could hide any slowdown. Raise "
                     "measure.budget, or leave those cases out.");
  }
  if (others > 0) {
    advice.push_back(quantity(others, "result") +
                     " could hide any slowdown. Time both sides, and by the same timer; or, to "
                     "gate statuses alone, pass --allow-inconclusive.");
  }
  if (is_lone_shard(*comparison.after)) {
    advice.emplace_back(
        "The other shards could hide any slowdown. Merge all with `sdpa-bench report`.");
  } else if (!comparison.doubts.empty()) {
    advice.emplace_back(
        "A backend whose old side never ran could hide any slowdown. Choose a base that runs.");
  }
  return advice;
}

}  // namespace sdpa
