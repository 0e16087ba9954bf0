// Holds a backend's outputs to the reference: each row to its limit, and all rows together, and
// those of each head, to the error of an honest kernel.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "bench/results/result.h"
#include "bench/verify/reference.h"

namespace sdpa {

struct Judgement {
  // In multiples of an honest kernel's error.
  struct Excess {
    double found = 0;
    double allowed = 0;
  };

  ErrorSummary summary;
  std::vector<std::size_t> failed;  // positions in the reference; the worst row first
  std::optional<Excess> excess;     // where those rows pass one by one, and fail together
  bool is_widespread = false;       // over a third of the rows are well beyond an honest error
};

Judgement judge(Role role, const Tensor& got, const ReferenceRows& wanted);

// Infinite where one is finite and the other is not. The log-sum-exp of a NaN row may be anything.
double distance(Role role, DType dtype, double got, double wanted);

double norm_of(std::span<const double> row);

// For `differing_rows`: how far two honest results of rows like these may be apart.
double tolerance_of(Role role, const ReferenceRows& rows);

}  // namespace sdpa
