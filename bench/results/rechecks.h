// What the paired gate measures again in fresh workers. No interleaved pair is found slower without
// that.
#pragma once

#include <vector>

#include "bench/results/run.h"

namespace sdpa {

inline constexpr int kMostRechecks = 3;

// Takes one more measurement of some cases into Result::rechecks. A fault in it becomes the
// result's own.
void add_rechecks(Run& run, const std::vector<Result>& again);

}  // namespace sdpa
