// Makes one run of several: shards are merged, and different runs are set side by side.
#pragma once

#include <filesystem>
#include <vector>

#include "bench/base/text.h"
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

// An input is a results.json or its folder, and `out` is where their combination is to be written.
std::filesystem::path folder_of(const std::filesystem::path& input);
// Saved tensors stay where they are, and their paths start from `out`.
Run read_run_for(const std::filesystem::path& input, const std::filesystem::path& out);
// Whether the only input is the results.json of `out`.
bool is_stored_in(const std::filesystem::path& out, const Words& inputs);
// Whether `out` has results that `run` lacks, or the journal of a run that is not among the inputs.
bool holds_another_run(const std::filesystem::path& out, const Run& run, const Words& inputs);

}  // namespace sdpa
