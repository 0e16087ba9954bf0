// What would let an inconclusive gate decide.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "bench/base/numbers.h"
#include "bench/report/gate.h"
#include "bench/results/disturbance.h"

namespace sdpa {
namespace {

constexpr int kEnoughSessions = 4;

bool was_crowded(const Change& change, const Comparison& comparison) {
  return seen_disturbance(*change.before, *comparison.before) > 0 ||
         seen_disturbance(*change.after, *comparison.after) > 0;
}

std::string noise_advice(const Comparison& comparison, const std::vector<const Change*>& noisy) {
  double hidden = 0;
  double threshold = 0;
  bool is_crowded = false;
  for (const Change* change : noisy) {
    hidden = std::max(hidden, change->shift->could_hide - 1);
    threshold = std::max({threshold, hidden / 2, change->shift->ratio - 1});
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

Words gate_advice(const Comparison& comparison) {
  if (comparison.outcome() != Outcome::inconclusive) return {};
  std::vector<const Change*> noisy;
  std::size_t skipped = 0;
  std::size_t others = 0;
  for (const Change& change : comparison.changes) {
    if (change.verdict != Verdict::inconclusive) continue;
    if (change.shift) {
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
