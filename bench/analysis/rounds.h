// The logarithms of a result's rounds, and of their ratios to another's.
#pragma once

#include "bench/results/result.h"

namespace sdpa {

// Values by session. The rounds of one session share their workers, and so some of their noise.
using Sessions = std::vector<std::vector<double>>;

Sessions log_rounds(const Timing& time);
// Of `a` over `b`, for the rounds that ran in the same block.
Sessions log_ratios(const Timing& a, const Timing& b);
std::vector<double> pooled(const Sessions& sessions);

}  // namespace sdpa
