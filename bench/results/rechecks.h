// What the paired gate measures again in fresh workers. No interleaved pair is found slower without
// that.
#pragma once

#include <string>
#include <vector>

#include "bench/results/run.h"

namespace sdpa {

inline constexpr int kMostRechecks = 3;

// The ids of the cases on which more rounds may decide a result.
std::vector<std::string> suspects_of(const Run& run);

// Takes one more measurement of some cases into Result::rechecks. A fault in it becomes the
// result's own.
void add_rechecks(Run& run, const std::vector<Result>& again);

}  // namespace sdpa
