// Makes one run of several: shards are merged, and different runs are set side by side.
#pragma once

#include <vector>

#include "bench/results/conditions.h"

namespace sdpa {

// Throws InputError where a shard is there twice.
Run combine(std::vector<Run> runs);

// The runs that stand side by side in `all`, with their results again. None for a single run.
std::vector<Run> parts_of(const Run& all);

// The name that a backend had in one of Run::parts, before they were set side by side.
std::string own_name(const Run& part, const BackendInfo& backend);

// What kept neighbouring `parts` from merging, where they are shards of one plan.
std::vector<std::vector<Difference>> unmerged_differences(const std::vector<Run>& parts);

// Throws InputError where it has no result, or a paired gate depends on another.
void set_baseline(Run& run, const std::string& name);

// Whether writing `replacement` over `old` would lose none of its results.
bool has_all_results_of(const Run& replacement, const Run& old);

}  // namespace sdpa
