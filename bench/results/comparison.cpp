#include "bench/results/comparison.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "bench/results/efficiency.h"

namespace sdpa {
namespace {

constexpr std::size_t kMostRechecks = 3;

using Key = std::pair<std::string_view, std::string_view>;  // id and backend

template <class Results>
auto index_of(Results& results) {
  std::map<Key, decltype(results.data())> index;
  for (auto& result : results) index.emplace(Key(result.id, result.backend), &result);
  return index;
}

bool is_ok(const Result* result) { return result && result->status == Status::ok; }
bool is_timed(const Result* result) { return result && has_time(*result); }
bool is_timed(const Change& change) { return is_timed(change.before) && is_timed(change.after); }

bool is_failure(const Run& run, const Result& result) {
  return is_fault(result.status) && !result.expected && !is_of_twin(run, result);
}

bool has_gaps(const Run& run) { return !run.complete || !run.missing_shards.empty(); }
bool is_lone_shard(const Run& run) { return run.shard && run.shard->count > 1; }

std::string outcome_of(const Result& result) {
  return name_of(result.status) + (result.reason.empty() ? "" : ": " + result.reason);
}

// For results that do not both have a time.
void judge_outcomes(Change& change) {
  const Result* before = change.before;
  const Result* after = change.after;
  if (!after) {
    change.verdict = Verdict::missing;
  } else if (!before) {
    change.verdict = Verdict::added;
    if (!is_ok(after)) change.remark = outcome_of(*after);
  } else if (before->status != after->status) {
    change.verdict = is_ok(before)  ? Verdict::broken
                     : is_ok(after) ? Verdict::fixed
                                    : Verdict::untimed;
    change.remark = fmt::format("was {}, now {}", name_of(before->status), outcome_of(*after));
  } else if (is_fault(after->status)) {
    change.remark = outcome_of(*after);
  } else if (is_timed(before)) {
    change.verdict = Verdict::missing;
    change.remark = "verified, but not timed";
  }
}

Verdict verdict_of(const Shift& shift, double threshold) {
  const double limit = 1 + threshold;
  if (shift.ratio > limit) return shift.interval[0] > 1 ? Verdict::slower : Verdict::inconclusive;
  if (shift.ratio < 1 / limit) {
    return shift.interval[1] < 1 ? Verdict::faster : Verdict::inconclusive;
  }
  const bool is_bounded = shift.plain_interval[1] <= 1 + 2 * threshold;
  return is_bounded ? Verdict::unchanged : Verdict::inconclusive;
}

void judge_runs(Change& change, const Test& test, bool alike) {
  Timing before = *change.before->time;
  // Under other conditions the calibration workload is another one.
  if (!alike) before.calibration_us.clear();
  const Shift& shift = change.shift.emplace(shift_between_runs(before, *change.after->time, test));
  change.verdict = verdict_of(shift, test.threshold);
  const double machine = shift.machine.value_or(1);
  if (std::max(machine, 1 / machine) > 1 + std::max(test.threshold, 0.01)) {
    change.remark = machine > 1 ? "the machine was slower" : "the machine was faster";
  }
}

void judge_pair(Change& change, const Test& test) {
  if (clock_of(*change.before) != clock_of(*change.after)) {
    change.verdict = Verdict::inconclusive;
    change.remark = fmt::format("unlike timers: {} and {}", change.before->time->timer,
                                change.after->time->timer);
    return;
  }
  if (!were_interleaved(*change.before, *change.after)) {
    change.verdict = Verdict::inconclusive;
    change.remark = "not interleaved, for lack of memory";
    return;
  }
  const Shift& shift =
      change.shift.emplace(shift_between_pairs(*change.before, *change.after, test));
  change.verdict = verdict_of(shift, test.threshold);
  if (change.verdict == Verdict::slower && !(shift.rechecked.value_or(1) > 1 + test.threshold)) {
    change.verdict = Verdict::inconclusive;
    change.remark = "not confirmed in fresh workers";
  } else if (shift.rechecked) {
    change.remark = fmt::format("measured {} times", change.after->rechecks.size() + 1);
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

// Results of the later run that no `ok` result of the earlier one stands against.
void add_unguarded(Comparison& comparison) {
  const auto new_faults = std::ranges::count_if(comparison.changes, [&](const Change& c) {
    return c.after && is_failure(*comparison.after, *c.after) && !is_ok(c.before) &&
           !(c.before && is_fault(c.before->status));
  });
  if (new_faults > 0) {
    comparison.failures.push_back(fmt::format("{} newly wrong, crashed or timed out", new_faults));
  }
  const Run& before = *comparison.before;
  const auto unmatched = std::ranges::count(comparison.changes, nullptr, &Change::before);
  if (unmatched > 0 && (has_gaps(before) || is_lone_shard(before))) {
    comparison.failures.push_back(
        fmt::format("the earlier run is only a part, and lacks {} of the results", unmatched));
  }
}

void judge(Comparison& comparison) {
  auto& changes = comparison.changes;
  const Run& after = *comparison.after;
  const auto timed = std::ranges::count_if(changes, [](const Change& c) { return is_timed(c); });
  // Each recheck is another chance of a false alarm.
  const Test test{comparison.threshold, timed * (comparison.is_paired() ? kMostRechecks : 1),
                  is_cuda(after)};
  for (Change& change : changes) {
    if (!is_timed(change)) {
      judge_outcomes(change);
    } else if (comparison.is_paired()) {
      judge_pair(change, test);
    } else {
      judge_runs(change, test, comparison.unlike.empty());
    }
  }
  std::ranges::stable_sort(changes, {}, [](const Change& change) {
    const double ratio = change.shift ? change.shift->ratio : 1;
    return std::pair(change.verdict, change.verdict == Verdict::faster ? ratio : -ratio);
  });

  const auto was_compared = [](const Change& c) {
    return c.shift || (is_ok(c.before) && is_ok(c.after) && !c.before->time && !c.after->time);
  };
  if (std::ranges::none_of(changes, was_compared)) {
    comparison.failures.emplace_back("no result could be compared");
  }
  for (const Shard& shard : after.missing_shards) {
    comparison.failures.push_back(fmt::format("shard {}/{} is missing", shard.index, shard.count));
  }
  if (!after.complete && after.missing_shards.empty()) {
    comparison.failures.emplace_back("the run was interrupted");
  }
}

std::vector<std::string> suspects_of(const Run& run) {
  std::set<std::string> ids;
  for (const Change& change : compare_paired(run).changes) {
    if (change.verdict != Verdict::inconclusive || !change.shift) continue;
    if (change.shift->plain_interval[1] > 1 + *run.threshold) ids.insert(change.any().id);
  }
  return {ids.begin(), ids.end()};
}

// Rechecks pair up by their place, so a case keeps one only if all of its timed results have it.
void add_rechecks(Run& run, const std::vector<Result>& again) {
  const auto index = index_of(run.results);
  const auto first_of = [&](const Result& result) {
    const auto found = index.find({result.id, result.backend});
    return found != index.end() && is_timed(found->second) ? found->second : nullptr;
  };
  std::map<std::string_view, int> lacking;
  for (const Result& result : run.results) lacking[result.id] += is_timed(&result);
  for (const Result& result : again) lacking[result.id] -= first_of(result) && is_timed(&result);
  for (const Result& result : again) {
    Result* first = first_of(result);
    if (!first) continue;
    if (lacking[result.id] == 0) first->rechecks.push_back(result.time.value());
    if (is_fault(result.status)) {
      first->status = result.status;
      first->reason = "when measured again: " + result.reason;
      first->expected = result.expected;
      first->time.reset();
    }
  }
}

}  // namespace

const char* name_of(Verdict verdict) {
  constexpr std::array kNames{"broken", "missing", "slower",    "inconclusive", "faster",
                              "fixed",  "added",   "unchanged", "untimed"};
  return kNames.at(static_cast<std::size_t>(verdict));
}

bool fails(Verdict verdict) { return verdict <= Verdict::slower; }

bool Comparison::passed() const {
  return failures.empty() && std::ranges::none_of(changes, fails, &Change::verdict);
}

Comparison compare_runs(const Run& before, const Run& after, double threshold) {
  Comparison comparison{.before = &before,
                        .after = &after,
                        .threshold = threshold,
                        .environment = differences(environment_of(before), environment_of(after)),
                        .unlike = differences(conditions_of(before), conditions_of(after))};
  auto unmatched = index_of(after.results);
  for (const Result& result : before.results) {
    const auto match = unmatched.extract({result.id, result.backend});
    comparison.changes.push_back({&result, match ? match.mapped() : nullptr});
  }
  for (const auto& [key, result] : unmatched) comparison.changes.push_back({nullptr, result});
  add_unlike_timers(comparison);
  add_unguarded(comparison);
  judge(comparison);
  return comparison;
}

std::string partner_of(const Run& run, const std::string& backend) {
  if (backend.ends_with(kBaseSuffix)) return "";
  std::string twin = backend + std::string(kBaseSuffix);
  if (find_backend(run, twin)) return twin;
  return backend == run.baseline ? "" : run.baseline;
}

Comparison compare_paired(const Run& run) {
  Comparison comparison{.before = &run, .after = &run, .threshold = run.threshold.value()};
  const auto index = index_of(run.results);
  for (const Result& result : run.results) {
    const std::string partner = partner_of(run, result.backend);
    if (partner.empty()) continue;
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
  const auto faults = std::ranges::count_if(comparison.changes, [](const Change& change) {
    return is_fault(change.after->status) && !change.after->expected && !is_ok(change.before);
  });
  if (faults > 0) {
    comparison.failures.push_back(
        fmt::format("{} wrong, crashed or timed out without a sound partner", faults));
  }
  judge(comparison);
  return comparison;
}

bool is_of_twin(const Run& run, const Result& result) {
  return run.threshold && result.backend.ends_with(kBaseSuffix);
}

bool ran_nothing(const Run& run) {
  const auto ran = [](const Result& r) { return r.status == Status::ok || is_fault(r.status); };
  return !is_lone_shard(run) && std::ranges::none_of(run.results, ran);
}

bool has_failed(const Run& run) {
  if (has_gaps(run) || ran_nothing(run)) return true;
  if (std::ranges::any_of(run.results, [&](const Result& r) { return is_failure(run, r); }))
    return true;
  if (std::ranges::any_of(run.coverage, [](const Coverage& c) { return !c.thin.empty(); }))
    return true;
  const auto has_false_time = [&](const Result& r) {
    return !why_time_is_false(r, origin_of(run, r.backend)).empty();
  };
  if (std::ranges::any_of(run.results, has_false_time)) return true;
  // A shard may hold nothing to compare, where the whole run does.
  const bool is_idle_shard =
      is_lone_shard(run) && std::ranges::count(run.results, Status::ok, &Result::status) == 0;
  return run.threshold && !is_idle_shard && !compare_paired(run).passed();
}

void recheck_suspects(Run& run, const MeasureAgain& measure_again) {
  for (std::size_t i = 0; i < kMostRechecks; ++i) {
    const std::vector<std::string> ids = suspects_of(run);
    if (ids.empty()) return;
    add_rechecks(run, measure_again(ids));
  }
}

}  // namespace sdpa
