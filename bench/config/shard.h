// Splitting a sweep over machines.
#pragma once

#include "bench/config/plan.h"
#include "bench/results/run.h"

namespace sdpa {

// The cases of one shard, in their order. Costs come from counts alone, so that every machine
// splits a plan alike.
std::vector<PlannedCase> shard_of(std::vector<PlannedCase> cases, Shard shard);

}  // namespace sdpa
