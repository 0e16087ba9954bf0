// The cases that `check` makes up: the same for all at first, and then for what each backend takes.
#pragma once

#include <string>
#include <vector>

#include "bench/results/run.h"

namespace sdpa {

struct MadeSweep {
  std::string name;
  std::vector<Case> cases;
};

// Every pair of the traits' values; each value alone; and every dim in every dtype.
std::vector<MadeSweep> first_sweeps();

// A backend that refused some of those gets further cases in steps, each from the results so far.
int follow_up_steps();
MadeSweep follow_up(int step, const Run& run, const std::string& backend);

Coverage coverage_of(const Run& run, const std::string& backend);

}  // namespace sdpa
