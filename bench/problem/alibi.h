// ALiBi's slopes.
#pragma once

#include "bench/problem/roles.h"

namespace sdpa {

// That of the ALiBi paper for this head of so many.
double usual_slope(std::int64_t heads, std::int64_t h);
void fill_usual_slopes(Tensor& slopes);

// Of the keys of a full row, over all heads: those that the usual slopes leave a weight that fp32
// can add to the largest.
double share_within_reach(const Case& c);

// The one that the inputs hold. 0 without ALiBi.
double slope_of(const Case& c, const Tensors& inputs, std::int64_t h);

}  // namespace sdpa
