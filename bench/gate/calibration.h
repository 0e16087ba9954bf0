// How much a kernel feels of a change in the machine's speed, as the calibration measures that.
#pragma once

#include "bench/results/result.h"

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

}  // namespace sdpa
