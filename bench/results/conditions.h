// What a run's times depend on, apart from the cases.
#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

#include "bench/results/run.h"

namespace sdpa {

// Empty where the fact is missing.
std::string fact_of(const Facts& facts, const std::string& key);

bool is_cuda(const Run& run);

// Null where the run has none of that name.
const BackendInfo* find_backend(const Run& run, const std::string& name);

// Times are comparable only where these are alike: device, timer, cache, load and launch, and on a
// CPU its model and the threads.
Facts conditions_of(const Run& run);

// The variables that choose a library's code path. A run's environment has those that are set.
std::span<const char* const> steering_variables();
// Those of them that decide which file a library's or a module's name leads to.
inline constexpr std::array kSearchPaths{"LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH"};

// The fact that names the version of the user's project, where a run has one.
inline constexpr const char* kRevision = "revision";
// That, or else the program's commit.
std::string commit_of(const Run& run);

// The rest: the environment, the seed, and each backend's code, options and versions.
Facts environment_of(const Run& run);
Facts facts_of(const BackendInfo& backend);

struct Difference {
  std::string what;
  std::string before;
  std::string after;
};

std::vector<Difference> differences(const Facts& before, const Facts& after);

// Throws InputError unless the run is a single one, whose times are positive and whose results are
// each there once. `name` is for the message.
void require_gateable(const Run& run, const std::string& name);

}  // namespace sdpa
