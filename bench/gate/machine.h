// The machine's part in a time: its own speed, which a fixed calibration workload measures, and
// interference from others on it.
#pragma once

#include "bench/results/run.h"

namespace sdpa {

// The median of a result's calibration times, where there is a usable one.
std::optional<double> calibration_of(const Timing& time);

// A kernel's time goes with the calibration's to a power within these bounds. The defaults hold
// where the rounds show nothing.
struct Sensitivity {
  double least = 0;
  double likely = 0;
  double most = 1.5;
};

// From how the rounds follow the calibration within each run, so that a change of the kernel
// between the two has no part in it.
Sensitivity sensitivity_of(const Timing& before, const Timing& after);

// With each round divided by its calibration to this power, which `sensitivity_of` has given.
Timing net_of_machine(Timing time, double power);

// The logarithm of the factor by which others may have slowed a result, beyond what the calibration
// shows. Seen are processes that took the processors or the GPU. Unseen are such as other virtual
// machines, which share a CPU's last cache and its memory.
double seen_interference(const Result& result, const Run& run);
double unseen_interference(const Result& result, const Run& run);

}  // namespace sdpa
