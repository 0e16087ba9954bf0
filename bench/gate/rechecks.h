// What the paired gate wants measured again.
#pragma once

#include "bench/results/run.h"

namespace sdpa {

// The ids of the cases on which more rounds may decide a result, sorted.
std::vector<std::string> cases_to_recheck(const Run& run);

}  // namespace sdpa
