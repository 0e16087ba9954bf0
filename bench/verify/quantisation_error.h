// What a quantised format costs, whatever the kernel.
#pragma once

#include "bench/verify/reference.h"

namespace sdpa {

// The relative distance of the first check's reference, `out`, from the one on the same inputs
// before they were quantised. `cache` is the file of bench/verify/cache.h.
double quantisation_error(const Case& c, std::uint64_t seed, const ReferenceRows& out, int cache);

}  // namespace sdpa
