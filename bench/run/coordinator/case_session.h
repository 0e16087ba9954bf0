// One case on all backends: verifies each, then interleaves their rounds.
#pragma once

#include <filesystem>
#include <functional>
#include <set>
#include <vector>

#include "bench/config/plan.h"
#include "bench/run/coordinator/estimate.h"
#include "bench/run/coordinator/journal.h"
#include "bench/run/coordinator/worker_pool.h"

namespace sdpa {

struct SessionOptions {
  Setup setup;
  std::filesystem::path folder;
  bool save_tensors = false;
  bool fail_fast = false;
  std::set<std::string> stopped;  // backends that `fail_fast` has taken out
};

// What the case has behind it.
struct SessionState {
  int session = 0;
  std::vector<Result> earlier;  // from the sessions before, if any
  std::vector<Result> faults;   // from an attempt at this session that was cut short
  std::function<void(Result)> on_failure = [](const Result&) {};  // called at once
};

// A backend that has already failed takes no part, and its result is returned as it was.
JournalEntry run_case_session(const PlannedCase& planned, const SessionState& state,
                              const SessionOptions& options, WorkerPool& pool,
                              Estimator& estimator);

// One backend on a case outside the plan, untimed.
Result verify_alone(const Case& c, BackendWorker& worker, SessionOptions options, WorkerPool& pool,
                    Estimator& estimator);

}  // namespace sdpa
