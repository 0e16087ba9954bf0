// The regression gate: between two runs, or between backends that one run interleaved.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "bench/results/conditions.h"
#include "bench/results/outcome.h"
#include "bench/results/pairing.h"
#include "bench/results/shift.h"

namespace sdpa {

// The gravest first.
enum class Verdict : std::uint8_t {
  broken,  // ok before, and not now
  faulty,  // any other failure of the new run
  missing,
  slower,
  inconclusive,
  faster,
  fixed,  // ok now, and not before
  added,
  unchanged,
  untimed  // runs on neither side
};

const char* name_of(Verdict verdict);
Outcome outcome_of(Verdict verdict);
inline bool fails(Verdict verdict) { return outcome_of(verdict) == Outcome::failed; }

// It points into the runs.
struct Change {
  const Result* before = nullptr;
  const Result* after = nullptr;
  Verdict verdict = Verdict::untimed;
  std::optional<Shift> shift;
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

// The ids of the cases on which more rounds may decide a result.
std::vector<std::string> suspects_of(const Run& run);

}  // namespace sdpa
