// Counts what the rows of a case see, without a tensor of all pairs.
#pragma once

#include "bench/problem/case.h"

namespace sdpa {

// Four sizes of 30 bits do not fit 64, and complete() keeps every count here below 2^100.
using Wide = __int128;

// Over the batch.
struct Visible {
  Wide pairs = 0;  // over the query heads
  Wide keys = 0;   // that some row sees, over the key heads
  Wide mask_elements = 0;
  Wide indices = 0;  // one for each block that a row takes
};

// `at_each_row` may be null, and may throw to end the count.
Visible count_visible(const Case& c, std::uint64_t seed, void (*at_each_row)());

// Upper bounds of the pairs and keys, which take no time to find. Exact without a mask and topk.
Visible bound_visible(const Case& c);

}  // namespace sdpa
