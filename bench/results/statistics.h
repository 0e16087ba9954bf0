// Statistics over rounds.
#pragma once

#include <array>
#include <span>

#include "bench/results/measure.h"

namespace sdpa {

double median(std::span<const double> values);

// A distribution-free 95% interval of the median. Under 6 values none exists: the whole range.
std::array<double, 2> median_interval(std::span<const double> values);

bool is_precise(std::span<const double> rounds, double precision);

// The stopping rule: enough rounds and precise, out of budget, or at the most rounds.
bool should_stop(std::span<const double> rounds, double spent_s, const Measure& measure);

// Whether six or more rounds are still getting faster: each of the last third beats all of the
// first.
bool is_falling(std::span<const double> rounds);
// Whether the last rounds are clearly faster than the first were.
bool has_fallen(std::span<const double> rounds);

// Fewer rounds than this give no result.
inline constexpr int kFewestRounds = 3;

}  // namespace sdpa
