// How much others on the machine may have slowed a result, beyond what the calibration shows. Both
// are logarithms of a factor.
#pragma once

#include "bench/results/run.h"

namespace sdpa {

// By processes that were seen to take the processors, or the GPU.
double seen_interference(const Result& result, const Run& run);

// By those that cannot be seen, such as other virtual machines, which share a CPU's last cache and
// its memory.
double unseen_interference(const Result& result, const Run& run);

}  // namespace sdpa
