// A backend's failures, grouped by what their cases share and its sound cases lack.
#pragma once

#include <string>
#include <vector>

#include "bench/results/run.h"

namespace sdpa {

struct FailureGroup {
  std::vector<std::string> shared;    // such as "causal" and "seq_q ≠ seq_kv"; may be empty
  std::vector<std::size_t> failures;  // in Run::results, the least work first
  std::size_t sound = 0;              // results that share all that, and are ok
  std::string likely_cause;           // the commonest, or empty
  std::size_t explained = 0;          // failures that have it
  std::size_t example = 0;            // the first of those, or else of all
};

// Of its unexpected results with this status, the largest group first. There are few: the last
// takes whatever is left.
std::vector<FailureGroup> failure_groups(const Run& run, const std::string& backend, Status status);

}  // namespace sdpa
