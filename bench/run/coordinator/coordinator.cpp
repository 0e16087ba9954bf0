#include "bench/run/coordinator/coordinator.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "bench/base/files.h"
#include "bench/results/conditions.h"
#include "bench/results/efficiency.h"
#include "bench/results/failure_groups.h"
#include "bench/results/format.h"
#include "bench/results/rechecks.h"
#include "bench/results/statistics.h"
#include "bench/run/coordinator/interrupt.h"
#include "bench/run/coordinator/progress.h"
#include "bench/run/coordinator/shrink.h"
#include "bench/run/coordinator/timing.h"

namespace sdpa {
namespace {

[[noreturn]] void refuse_to_resume(const std::string& change) {
  throw InputError(
      fmt::format("cannot resume: {}; choose another --out, or start again with --force", change));
}

void require_same(bool same, const std::string& what) {
  if (!same) refuse_to_resume(what + " changed");
}

}  // namespace

std::string digest_of(const Plan& plan, const Setup& setup) {
  Json facts{{"measure", plan.measure}, {"timed", setup.timed}, {"profile", setup.profile}};
  for (const BackendInfo& backend : plan.backends)
    facts["backends"].push_back({backend.name, backend.use, backend.options});
  std::string text = to_text(facts);
  for (const PlannedCase& planned : plan.cases) {
    text += '\n' + planned.id;
    for (const auto& [sweep, calls] : planned.sweeps)
      text += fmt::format("\t{}\t{}", sweep, calls.value_or(0));
  }
  return digest(text).substr(0, 16);
}

void require_resumable(const Run& journalled, const Run& now) {
  // Another GPU of the same kind serves, as when a job is queued again.
  const auto require_fact = [&](const char* key, const char* what) {
    const auto fact = [&](const Run& run) {
      return run.environment.contains(key) ? run.environment.at(key) : "none";
    };
    require_same(fact(journalled) == fact(now),
                 fmt::format("{}{} ({}, now {})", what, key, fact(journalled), fact(now)));
  };
  for (const char* key : {"device", "processor", "driver"}) require_fact(key, "the ");
  for (const char* key : {"commit", "build"}) require_fact(key, "the program's ");
  for (const char* key : steering_variables()) require_fact(key, "the variable ");
  const auto shard = [](const Run& run) {
    return std::pair(run.shard.value_or(Shard()).index, run.shard.value_or(Shard()).count);
  };
  require_same(shard(journalled) == shard(now), "--shard");
  require_same(!journalled.threshold || now.threshold, "--threshold");
  require_same(journalled.plan == now.plan, "the config or the flags");
  require_same(Json(journalled.measure) == Json(now.measure), "the threads or the conditions");
  require_same(journalled.backends.size() == now.backends.size(),
               "the backends that are available");
  for (std::size_t i = 0; i < now.backends.size(); ++i) {
    const BackendInfo& before = journalled.backends[i];
    const BackendInfo& after = now.backends[i];
    require_same(before.name == after.name && before.hash == after.hash &&
                     before.notes == after.notes &&
                     before.unavailable.empty() == after.unavailable.empty(),
                 "the backend " + after.name);
  }
}

Coordinator::Coordinator(Plan plan, Rules rules, Team& team, Run head)
    : plan_(std::move(plan)),
      rules_(std::move(rules)),
      team_(team),
      head_(std::move(head)),
      estimator_(head_.peaks) {}

void Coordinator::add(const JournalEntry& entry) {
  head_.sources.insert(entry.sources.begin(), entry.sources.end());
  head_.lookups.insert(entry.lookups.begin(), entry.lookups.end());
  Record& record = records_[entry.recheck][entry.results.front().id];
  if (entry.session != record.sessions) return;
  if (entry.unfinished) return record.faults.push_back(entry.results.front());
  record.faults.clear();
  if (record.sessions++ == 0) {
    record.results = entry.results;
  } else {
    for (std::size_t i = 0; i < record.results.size(); ++i)
      add_session(entry.results.at(i), record.results[i]);
  }
  for (const Result& result : entry.results) {
    if (rules_.fail_fast && is_fault(result.status) && !is_expected(plan_.expectations, result))
      rules_.stopped.insert(result.backend);
  }
  trace_.insert(trace_.end(), entry.trace.begin(), entry.trace.end());
}

void Coordinator::restore(const std::vector<JournalEntry>& entries) {
  for (const JournalEntry& entry : entries) {
    add(entry);
    for (const Result& result : entry.results) {
      if (result.time) estimator_.observe(result, result.time->median_us / 1e6);
    }
  }
  team_.code().restore(head_.sources, head_.lookups);
  if (const std::string change = team_.code().change(); !change.empty()) refuse_to_resume(change);
}

// Roughly the seconds that one backend spends on it.
double Coordinator::weight_of(const PlannedCase& planned) const {
  const Result rough = rough_result(planned.problem);
  const double call_s = estimator_.call_s(rough);
  const double budget_s = rules_.setup.measure.budget_s;
  if (kFewestRounds * call_s > budget_s) return 0.001;
  return 0.2 + estimator_.verifying_s(rough) + 2 * call_s + std::min(20 * call_s, budget_s);
}

// The peaks may have been measured in a busy moment, so they get a few more chances first.
void Coordinator::refuse_false_times(std::vector<Result>& results) {
  constexpr int kMostChances = 3;
  const auto is_false = [&](const Result& result) {
    return !why_time_is_false(result, head_).empty();
  };
  if (std::ranges::any_of(results, is_false) && peaks_measured_again_++ < kMostChances) {
    if (const auto again = team_.device().ask({Operation::peaks}).peaks) {
      raise_peaks(head_.peaks.value(), *again);
    }
  }
  for (Result& result : results) {
    if (!is_false(result)) continue;
    result.reason = why_time_is_false(result, head_);
    result.status = Status::wrong;
    result.time.reset();
  }
}

void Coordinator::require_same_code() {
  const std::string change = team_.code().change();
  if (change.empty()) return;
  throw CodeChanged(change + " during the run, which was stopped so as not to mix two versions");
}

// A case that was ok in other workers cannot be refused now.
void Coordinator::refuse_second_thoughts(Result& result) {
  if (result.status != Status::unsupported) return;
  const std::vector<Result>& before = records_[0][result.id].results;
  const auto first = std::ranges::find(before, result.backend, &Result::backend);
  if (first == before.end() || first->status != Status::ok) return;
  result.status = Status::crashed;
  result.reason = "it refused a case that it had accepted: " + result.reason;
}

// A fault is written at once, or stopping the run and resuming it would give it a second chance.
void Coordinator::run_session(const PlannedCase& planned, int session, int recheck,
                              Journal& journal) {
  const auto write = [&](JournalEntry entry) {
    require_same_code();
    entry.recheck = recheck;
    entry.sources = team_.code().take_new_sources();
    entry.lookups = team_.code().take_new_lookups();
    refuse_false_times(entry.results);
    journal.append(entry);
    add(entry);
  };
  const auto write_fault = [&](Result result) {
    refuse_second_thoughts(result);
    if (is_fault(result.status))
      write({.session = session, .unfinished = true, .results = {std::move(result)}});
  };
  const Record& record = records_[recheck][planned.id];
  JournalEntry entry = hold_contest(planned, {session, record.results, record.faults, write_fault},
                                    rules_, team_, estimator_);
  for (Result& result : entry.results) refuse_second_thoughts(result);
  write(std::move(entry));
}

// Sessions are the outer loop, so that each case's rounds are spread over the whole run.
void Coordinator::work_through(const std::vector<const PlannedCase*>& cases, int recheck,
                               Journal& journal) {
  Records& records = records_[recheck];
  std::vector<std::pair<int, const PlannedCase*>> tasks;
  std::vector<double> weights;
  for (int session = 0; session < rules_.setup.measure.sessions; ++session) {
    for (const PlannedCase* planned : cases) {
      if (records[planned->id].sessions > session) continue;
      stop_if_interrupted();
      tasks.emplace_back(session, planned);
      weights.push_back(weight_of(*planned));
    }
  }
  Progress progress(weights);
  for (std::size_t i = 0; i < tasks.size(); ++i) {
    const auto [session, planned] = tasks[i];
    stop_if_interrupted();
    progress.advance(planned->id);
    if (i == 0 ? !team_is_fresh_ : session != tasks[i - 1].first) team_.restart();
    team_is_fresh_ = false;
    run_session(*planned, session, recheck, journal);
  }
}

void Coordinator::carry_out(Journal& journal) {
  std::vector<const PlannedCase*> cases;
  cases.reserve(plan_.cases.size());
  for (const PlannedCase& planned : plan_.cases) cases.push_back(&planned);
  work_through(cases, 0, journal);
}

void Coordinator::follow_up(Journal& journal) {
  if (!plan_.add_cases) return;
  const auto takes_part = [&](const Member& member) {
    return member.client && !rules_.stopped.contains(member.info.name);
  };
  for (int step = 0; step < follow_up_steps(); ++step) {
    const Run so_far = run();
    for (const Member& member : team_.members()) {
      if (takes_part(member))
        plan_.add_cases(sdpa::follow_up(step, so_far, member.info.name), plan_.cases);
    }
    team_is_fresh_ = true;  // as good as fresh, for what is not timed
    carry_out(journal);
  }
  const Run whole = run();
  for (const Member& member : team_.members()) {
    if (takes_part(member)) head_.coverage.push_back(coverage_of(whole, member.info.name));
  }
}

void Coordinator::shrink_failures(Run& run) {
  for (Member& member : team_.members()) {
    const auto verify = [&](const Case& c) {
      Result result = verify_alone(c, member, rules_, team_, estimator_);
      require_same_code();
      return result;
    };
    for (const FailureGroup& group : failure_groups(run, member.info.name, Status::wrong)) {
      Result& example = run.results[group.example];
      example.smallest = shrink(example, verify);
    }
  }
}

void Coordinator::recheck(Journal& journal, std::vector<std::string> (*undecided)(const Run&)) {
  for (int recheck = 1; recheck <= kMostRechecks; ++recheck) {
    const std::vector<std::string> ids = undecided(run());
    if (ids.empty()) return;
    std::vector<const PlannedCase*> cases;
    for (const PlannedCase& planned : plan_.cases) {
      if (std::ranges::binary_search(ids, planned.id)) cases.push_back(&planned);
    }
    work_through(cases, recheck, journal);
  }
}

bool Coordinator::is_finished(const Records& records, const std::string& id) const {
  const auto found = records.find(id);
  return found != records.end() && found->second.sessions >= rules_.setup.measure.sessions;
}

std::vector<Result> Coordinator::Record::known_results() const {
  if (sessions == 0) return faults;
  std::vector<Result> known = results;
  for (Result& result : known) {
    const auto fault = std::ranges::find(faults, result.backend, &Result::backend);
    if (fault != faults.end()) add_session(*fault, result);
  }
  return known;
}

std::vector<Result> Coordinator::results_of(const Records& records) const {
  std::vector<Result> results;
  for (const PlannedCase& planned : plan_.cases) {
    const auto found = records.find(planned.id);
    if (found == records.end()) continue;
    for (Result result : found->second.known_results()) {
      note_noise(rules_.setup.measure.precision, result);
      result.expected = is_expected(plan_.expectations, result);
      results.push_back(std::move(result));
    }
  }
  return results;
}

Run Coordinator::run() const {
  Run run = head_;
  run.results = results_of(records_.at(0));
  run.trace = trace_;
  run.complete = std::ranges::all_of(plan_.cases, [&](const PlannedCase& planned) {
    return is_finished(records_.at(0), planned.id);
  });
  for (auto later = std::next(records_.begin()); later != records_.end(); ++later) {
    std::vector<Result> again = results_of(later->second);
    // Of one that was cut short, only the faults count.
    std::erase_if(again, [&](const Result& result) {
      return !is_fault(result.status) && !is_finished(later->second, result.id);
    });
    add_rechecks(run, again);
  }
  return run;
}

}  // namespace sdpa
