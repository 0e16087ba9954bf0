#include "bench/gate/comparison.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "bench/gate/machine.h"
#include "bench/results/efficiency.h"
#include "bench/results/rechecks.h"

namespace sdpa {
namespace {

using Key = std::pair<std::string_view, std::string_view>;  // id and backend

bool is_ok(const Result* result) { return result && result->status == Status::ok; }
bool is_timed(const Result* result) { return result && has_time(*result); }
bool is_timed(const Change& change) { return is_timed(change.before) && is_timed(change.after); }

std::string state_of(const Result& result) {
  return name_of(result.status) + (result.reason.empty() ? "" : ": " + result.reason);
}

void conclude(Change& change, Verdict verdict, std::string remark) {
  change.verdict = verdict;
  change.remark = std::move(remark);
}

std::string states_of(const Change& change) {
  if (!change.before || change.before->status == change.after->status) {
    return is_ok(change.after) ? "" : state_of(*change.after);
  }
  return fmt::format("was {}, now {}", name_of(change.before->status), state_of(*change.after));
}

// For results that do not both have a time.
void judge_statuses(Change& change) {
  const Result* before = change.before;
  const Result* after = change.after;
  if (!after) return conclude(change, Verdict::missing, "");
  if (!before) return conclude(change, Verdict::added, states_of(change));
  if (is_ok(before) != is_ok(after)) {
    return conclude(change, is_ok(before) ? Verdict::broken : Verdict::fixed, states_of(change));
  }
  if (is_timed(before)) return conclude(change, Verdict::missing, "verified, but not timed");
  if (is_timed(after)) return conclude(change, Verdict::inconclusive, "was not timed before");
  if (is_ok(after)) return conclude(change, Verdict::inconclusive, "only verified");
  if (before->status == Status::skipped && after->status == Status::skipped) {
    return conclude(change, Verdict::inconclusive, state_of(*after));
  }
  const bool is_notable = before->status != after->status || is_fault(after->status);
  conclude(change, Verdict::untimed, is_notable ? states_of(change) : "");
}

// A slowdown beyond the threshold never passes, and nor does room for one of twice that.
Verdict verdict_of(const TimeRatio& ratio, double threshold) {
  const double limit = 1 + threshold;
  if (ratio.value > limit && ratio.interval[0] > 1) return Verdict::slower;
  if (!(ratio.value <= limit && ratio.could_hide <= 1 + 2 * threshold))
    return Verdict::inconclusive;
  return ratio.value < 1 / limit && ratio.interval[1] < 1 ? Verdict::faster : Verdict::unchanged;
}

void judge_unpaired(Change& change, const Comparison& comparison, const TestSettings& test) {
  Timing before = *change.before->time;
  // Under other conditions the calibration workload is another one.
  if (!comparison.unlike.empty()) before.calibration_us.clear();
  const Interference seen{seen_interference(*change.before, *comparison.before),
                          seen_interference(*change.after, *comparison.after)};
  const double unseen = unseen_interference(*change.before, *comparison.before);
  const TimeRatio& ratio = change.ratio.emplace(
      ratio_between_runs(before, *change.after->time, {seen.before, seen.after + unseen}, test));
  change.verdict = verdict_of(ratio, test.threshold);
  const double machine = ratio.machine.value_or(1);
  if (std::max(machine, 1 / machine) > 1 + std::max(test.threshold, 0.01)) {
    change.remark = machine > 1 ? "the machine was slower" : "the machine was faster";
  } else if (std::max(seen.before, seen.after) > test.threshold) {
    change.remark = "the machine was busy";
  }
}

void judge_pair(Change& change, const Comparison& comparison, const TestSettings& test) {
  if (clock_of(*change.before) != clock_of(*change.after)) {
    return conclude(change, Verdict::inconclusive,
                    fmt::format("unlike timers: {} and {}", change.before->time->timer,
                                change.after->time->timer));
  }
  if (!were_interleaved(*change.before, *change.after)) {
    judge_unpaired(change, comparison, test);
    change.remark = "not interleaved, for lack of memory";
    return;
  }
  const TimeRatio& ratio =
      change.ratio.emplace(ratio_between_pairs(*change.before, *change.after, test));
  change.verdict = verdict_of(ratio, test.threshold);
  if (change.verdict == Verdict::slower && !(ratio.rechecked.value_or(1) > 1 + test.threshold)) {
    conclude(change, Verdict::inconclusive, "not confirmed in fresh workers");
  } else if (ratio.rechecked) {
    change.remark = fmt::format("measured {} times", change.after->rechecks.size() + 1);
  }
  // The interval passes over one odd process in eight, which a reader may want to look into.
  constexpr double kOddSession = 1.5;
  if (ratio.worst_session > kOddSession * std::max(ratio.value, 1.0)) {
    change.remark += fmt::format("{}one process took {:.1f} times as long as the old code",
                                 change.remark.empty() ? "" : "; ", ratio.worst_session);
  }
}

void judge_change(Change& change, const Comparison& comparison, const TestSettings& test) {
  const Result* after = change.after;
  if (after && is_failure(*comparison.after, *after)) {
    const std::string false_time = why_time_is_false(*after, *comparison.after);
    conclude(change, is_ok(change.before) ? Verdict::broken : Verdict::faulty,
             false_time.empty() ? states_of(change) : false_time);
  } else if (!is_timed(change)) {
    judge_statuses(change);
  } else if (comparison.is_paired()) {
    judge_pair(change, comparison, test);
  } else {
    judge_unpaired(change, comparison, test);
  }
}

void add_unlike_timers(Comparison& comparison) {
  if (comparison.before->measure.timer != comparison.after->measure.timer) return;
  for (const Change& change : comparison.changes) {
    if (!is_timed(change) || clock_of(*change.before) == clock_of(*change.after)) continue;
    comparison.unlike.push_back({"timer of " + change.any().backend, change.before->time->timer,
                                 change.after->time->timer});
    return;
  }
}

// Results of the later run that no result of the earlier one warns of, or stands against.
void add_unguarded(Comparison& comparison) {
  const auto new_faults = std::ranges::count_if(comparison.changes, [](const Change& c) {
    return c.verdict == Verdict::faulty && !(c.before && is_fault(c.before->status));
  });
  if (new_faults > 0) {
    comparison.failures.push_back(fmt::format("{} newly wrong, crashed or timed out", new_faults));
  }
  const Run& before = *comparison.before;
  const auto unmatched = std::ranges::count(comparison.changes, nullptr, &Change::before);
  if (unmatched > 0 && !has_every_case(before)) {
    comparison.failures.push_back(
        fmt::format("the earlier run is only a part, and lacks {} of the results", unmatched));
  }
}

// A fix is no slowdown. But an old side that never ran guards none of a backend's times.
void add_uncompared(Comparison& comparison) {
  std::set<std::string> compared;
  std::set<std::string> fixed;
  for (const Change& c : comparison.changes) {
    if (is_ok(c.before) && is_ok(c.after) && is_timed(c.before) == is_timed(c.after))
      compared.insert(c.after->backend);
    if (c.verdict == Verdict::fixed && is_timed(c.after)) fixed.insert(c.after->backend);
  }
  if (const Run& run = *comparison.after; is_lone_shard(run)) {
    comparison.doubts.push_back(
        fmt::format("this is shard {}/{} alone", run.shard->index, run.shard->count));
  } else if (compared.empty()) {
    comparison.failures.emplace_back("no result could be compared");
  } else {
    for (const std::string& backend : fixed) {
      if (!compared.contains(backend))
        comparison.doubts.push_back(backend + " has no earlier time to be held to");
    }
  }
}

// A backend may note for each case that it rounds more coarsely, and no option then shows that its
// time is that of an easier task.
void add_newly_lossy(Comparison& comparison) {
  const auto count = std::ranges::count_if(comparison.changes, [&](const Change& c) {
    return is_ok(c.before) && is_ok(c.after) && c.before->accuracy == Accuracy::exact &&
           c.after->accuracy != Accuracy::exact && c.after->notes.contains(kAccuracyNote) &&
           (!comparison.is_paired() || is_twin(*comparison.before, c.before->backend));
  });
  if (count > 0) comparison.doubts.push_back(fmt::format("{} newly lossy", count));
}

void judge(Comparison& comparison) {
  auto& changes = comparison.changes;
  const auto timed = std::ranges::count_if(changes, [](const Change& c) { return is_timed(c); });
  // Each recheck is another chance of a false alarm.
  const TestSettings test{
      comparison.threshold,
      static_cast<std::size_t>(timed * (comparison.is_paired() ? kMostRechecks : 1)),
      is_cuda(*comparison.after)};
  for (Change& change : changes) judge_change(change, comparison, test);
  std::ranges::stable_sort(changes, {}, [](const Change& change) {
    const double ratio = change.ratio ? change.ratio->value : 1;
    return std::pair(rank_of(change.verdict), change.verdict == Verdict::faster ? ratio : -ratio);
  });
  comparison.failures = shortfalls_of(*comparison.after);
  add_uncompared(comparison);
  add_newly_lossy(comparison);
}

}  // namespace

Outcome Comparison::outcome() const {
  if (!failures.empty()) return Outcome::failed;
  Outcome worst = doubts.empty() ? Outcome::passed : Outcome::inconclusive;
  for (const Change& change : changes) worst = worse_of(worst, outcome_of(change.verdict));
  return worst;
}

Comparison compare_runs(const Run& before, const Run& after, double threshold) {
  Comparison comparison{.before = &before,
                        .after = &after,
                        .threshold = threshold,
                        .environment = differences(environment_of(before), environment_of(after)),
                        .unlike = differences(conditions_of(before), conditions_of(after))};
  std::map<Key, const Result*> unmatched;
  for (const Result& result : after.results) {
    if (!is_twin(after, result.backend)) unmatched.emplace(Key(result.id, result.backend), &result);
  }
  for (const Result& result : before.results) {
    if (is_twin(before, result.backend)) continue;
    const auto match = unmatched.extract({result.id, result.backend});
    comparison.changes.push_back({&result, match ? match.mapped() : nullptr});
  }
  for (const auto& [key, result] : unmatched) comparison.changes.push_back({nullptr, result});
  add_unlike_timers(comparison);
  judge(comparison);
  add_unguarded(comparison);
  if (comparison.outcome() != Outcome::failed && outcome_of(after) == Outcome::failed)
    comparison.failures.emplace_back("the new run fails its own paired gate");
  return comparison;
}

Comparison compare_paired(const Run& run) {
  Comparison comparison{.before = &run, .after = &run, .threshold = run.threshold.value()};
  std::map<Key, const Result*> index;
  for (const Result& result : run.results) index.emplace(Key(result.id, result.backend), &result);
  for (const Result& result : run.results) {
    const std::string partner = partner_of(run, result.backend);
    if (partner.empty() && !is_failure(run, result)) continue;
    const auto found = index.find({result.id, partner});
    comparison.changes.push_back({found == index.end() ? nullptr : found->second, &result});
  }
  for (const BackendInfo& backend : run.backends) {
    const BackendInfo* partner = find_backend(run, partner_of(run, backend.name));
    if (!partner) continue;
    for (Difference& difference : differences(facts_of(*partner), facts_of(backend))) {
      difference.what = backend.name + " " + difference.what;
      comparison.environment.push_back(std::move(difference));
    }
  }
  judge(comparison);
  return comparison;
}

Outcome outcome_of(const Run& run) {
  if (run.threshold) return compare_paired(run).outcome();
  const auto fails = [&](const Result& result) { return is_failure(run, result); };
  const bool is_sound = shortfalls_of(run).empty() && std::ranges::none_of(run.results, fails);
  return is_sound ? Outcome::passed : Outcome::failed;
}

}  // namespace sdpa
