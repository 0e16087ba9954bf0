// Spreads the harness's own loops over the cores. No thread outlives a loop.
#pragma once

#include <cstdint>
#include <functional>

namespace sdpa {

// Calls body(begin, end) on parts of [0, count). `cost` is roughly the nanoseconds that one item
// takes: a cheap loop stays on this thread, as does one inside another.
void parallel_for(std::int64_t count, double cost,
                  const std::function<void(std::int64_t, std::int64_t)>& body);

}  // namespace sdpa
