#include "bench/run/coordinator/coordinator.h"

#include <algorithm>
#include <numeric>

#include "bench/results/efficiency.h"
#include "bench/results/failure_groups.h"
#include "bench/results/rechecks.h"
#include "bench/results/statistics.h"
#include "bench/run/coordinator/interrupt.h"
#include "bench/run/coordinator/resume.h"
#include "bench/run/coordinator/shrink.h"
#include "bench/run/coordinator/timing.h"

namespace sdpa {

Coordinator::Coordinator(Plan plan, SessionOptions options, WorkerPool& pool, Journal& journal,
                         OnProgress on_progress)
    : plan_(std::move(plan)),
      options_(std::move(options)),
      pool_(pool),
      journal_(journal),
      on_progress_(std::move(on_progress)),
      estimator_(plan_.header.peaks) {}

void Coordinator::add(const JournalEntry& entry) {
  plan_.header.sources.insert(entry.sources.begin(), entry.sources.end());
  plan_.header.lookups.insert(entry.lookups.begin(), entry.lookups.end());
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
    if (options_.fail_fast && is_fault(result.status) && !is_expected(plan_.expectations, result))
      options_.stopped.insert(result.backend);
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
  pool_.code().restore(plan_.header.sources, plan_.header.lookups);
  if (const std::string change = pool_.code().change(); !change.empty()) refuse_to_resume(change);
}

// Roughly the seconds that one backend spends on it.
double Coordinator::weight_of(const PlannedCase& planned) const {
  const Result rough = rough_result(planned.problem);
  const double call_s = estimator_.call_s(rough);
  const double budget_s = options_.setup.measure.budget_s;
  if (kFewestRounds * call_s > budget_s) return 0.001;
  return 0.2 + estimator_.verifying_s(rough) + 2 * call_s + std::min(20 * call_s, budget_s);
}

// The peaks may have been measured in a busy moment, so they get a few more chances first.
void Coordinator::refuse_false_times(std::vector<Result>& results) {
  constexpr int kMostChances = 3;
  const auto is_false = [&](const Result& result) {
    return !why_time_is_false(result, plan_.header).empty();
  };
  if (std::ranges::any_of(results, is_false) && peaks_measured_again_++ < kMostChances) {
    if (const auto again = pool_.device().ask({Operation::peaks}).peaks) {
      raise_peaks(plan_.header.peaks.value(), *again);
    }
  }
  for (Result& result : results) {
    if (!is_false(result)) continue;
    result.reason = why_time_is_false(result, plan_.header);
    result.status = Status::wrong;
    result.time.reset();
  }
}

void Coordinator::require_same_code() {
  const std::string change = pool_.code().change();
  if (change.empty()) return;
  throw CodeChanged(change + " during the run, which was stopped so as not to mix two versions");
}

// A case that was ok in other workers cannot be refused now.
void Coordinator::fail_late_refusal(Result& result) {
  if (result.status != Status::unsupported) return;
  const std::vector<Result>& before = records_[0][result.id].results;
  const auto first = std::ranges::find(before, result.backend, &Result::backend);
  if (first == before.end() || first->status != Status::ok) return;
  result.status = Status::crashed;
  result.reason = "it refused a case that it had accepted: " + result.reason;
}

// A fault is written at once, or stopping the run and resuming it would give it a second chance.
void Coordinator::run_session(const PlannedCase& planned, int session, int recheck) {
  const auto write = [&](JournalEntry entry) {
    require_same_code();
    entry.recheck = recheck;
    entry.sources = pool_.code().take_new_sources();
    entry.lookups = pool_.code().take_new_lookups();
    refuse_false_times(entry.results);
    journal_.append(entry);
    add(entry);
  };
  const auto write_fault = [&](Result result) {
    fail_late_refusal(result);
    if (is_fault(result.status))
      write({.session = session, .unfinished = true, .results = {std::move(result)}});
  };
  const Record& record = records_[recheck][planned.id];
  JournalEntry entry = run_case_session(
      planned, {session, record.results, record.faults, write_fault}, options_, pool_, estimator_);
  for (Result& result : entry.results) fail_late_refusal(result);
  write(std::move(entry));
}

// Sessions are the outer loop, so that each case's rounds are spread over the whole run.
void Coordinator::work_through(const std::vector<const PlannedCase*>& cases, int recheck) {
  Records& records = records_[recheck];
  std::vector<std::pair<int, const PlannedCase*>> tasks;
  std::vector<double> weights;
  for (int session = 0; session < options_.setup.measure.sessions; ++session) {
    for (const PlannedCase* planned : cases) {
      if (records[planned->id].sessions > session) continue;
      stop_if_interrupted();
      tasks.emplace_back(session, planned);
      weights.push_back(weight_of(*planned));
    }
  }
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  double done = 0;
  for (std::size_t i = 0; i < tasks.size(); ++i) {
    const auto [session, planned] = tasks[i];
    stop_if_interrupted();
    on_progress_({i, tasks.size(), done / total, planned->id});
    done += weights[i];
    // Each session and each recheck has fresh workers.
    const std::pair pass(recheck, session);
    if (latest_pass_.value_or(pass) != pass) pool_.restart();
    latest_pass_ = pass;
    run_session(*planned, session, recheck);
  }
}

void Coordinator::run_cases() {
  std::vector<const PlannedCase*> cases;
  cases.reserve(plan_.cases.size());
  for (const PlannedCase& planned : plan_.cases) cases.push_back(&planned);
  work_through(cases, 0);
}

void Coordinator::run_follow_ups() {
  if (!plan_.add_cases) return;
  const auto takes_part = [&](const BackendWorker& worker) {
    return worker.client && !options_.stopped.contains(worker.info.name);
  };
  for (int step = 0; step < follow_up_steps(); ++step) {
    const Run so_far = results();
    for (const BackendWorker& worker : pool_.workers()) {
      if (takes_part(worker))
        plan_.add_cases(follow_up(step, so_far, worker.info.name), plan_.cases);
    }
    run_cases();
  }
  const Run whole = results();
  for (const BackendWorker& worker : pool_.workers()) {
    if (takes_part(worker)) plan_.header.coverage.push_back(coverage_of(whole, worker.info.name));
  }
}

void Coordinator::shrink_failures(Run& run) {
  for (BackendWorker& worker : pool_.workers()) {
    const auto verify = [&](const Case& c) {
      Result result = verify_alone(c, worker, options_, pool_, estimator_);
      require_same_code();
      return result;
    };
    for (const FailureGroup& group : failure_groups(run, worker.info.name, Status::wrong)) {
      Result& example = run.results[group.example];
      example.smallest = shrink(example, verify);
    }
  }
}

void Coordinator::recheck(const CasesToRecheck& choose) {
  if (!plan_.header.threshold) return;
  for (int recheck = 1; recheck <= kMostRechecks; ++recheck) {
    const std::vector<std::string> ids = choose(results());
    if (ids.empty()) return;
    std::vector<const PlannedCase*> cases;
    for (const PlannedCase& planned : plan_.cases) {
      if (std::ranges::binary_search(ids, planned.id)) cases.push_back(&planned);
    }
    work_through(cases, recheck);
  }
}

bool Coordinator::is_finished(const Records& records, const std::string& id) const {
  const auto found = records.find(id);
  return found != records.end() && found->second.sessions >= options_.setup.measure.sessions;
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
      note_noise(options_.setup.measure.precision, result);
      result.expected = is_expected(plan_.expectations, result);
      results.push_back(std::move(result));
    }
  }
  return results;
}

Run Coordinator::results() const {
  Run run = plan_.header;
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
