// Normal values would give every head and token much the same scale, and a kernel that takes a
// neighbour's would pass. So the values that are to be quantised get uneven sizes first.
#pragma once

#include "bench/problem/roles.h"

namespace sdpa {

// Multiplies each batch entry, key head, key and block of 32 values in K and V by a gain of its
// own. The gains are the same for every format.
void spread_sizes(const Case& c, std::uint64_t seed, Tensors& wide);

}  // namespace sdpa
