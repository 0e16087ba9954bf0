// The regression gate: between two runs, or between backends that one run interleaved.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "bench/analysis/shortfalls.h"
#include "bench/gate/outcome.h"
#include "bench/gate/time_ratio.h"
#include "bench/results/conditions.h"
#include "bench/results/pairing.h"

namespace sdpa {

// It points into the runs.
struct Change {
  const Result* before = nullptr;
  const Result* after = nullptr;
  Verdict verdict = Verdict::untimed;
  std::optional<TimeRatio> ratio;
  std::string remark;

  const Result& any() const { return after ? *after : *before; }
};

struct Comparison {
  const Run* before = nullptr;
  const Run* after = nullptr;  // the same run in a paired comparison
  double threshold = 0;
  std::vector<Change> changes;          // the gravest first
  std::vector<Difference> environment;  // all that differs
  std::vector<Difference> unlike;       // the conditions that differ, which times depend on
  std::vector<std::string> failures;    // of the gate as a whole, such as having compared nothing
  std::vector<std::string> doubts;      // what it has not looked at

  bool is_paired() const { return before == after; }
  // Whatever fails the later run fails the gate too.
  Outcome outcome() const;
};

// Matches results by id and backend. `threshold` is a share: 0.05 is 5%.
Comparison compare_runs(const Run& before, const Run& after, double threshold);

// The paired gate of a run that has a threshold. A backend NAME is held to the backend NAME@base
// where the run has one, and otherwise to Run::baseline.
Comparison compare_paired(const Run& run);

// Of its paired gate, where it has one. Without one, a run is never inconclusive.
Outcome outcome_of(const Run& run);

}  // namespace sdpa
