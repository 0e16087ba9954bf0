// ALiBi's slopes.
#pragma once

#include "bench/problem/roles.h"

namespace sdpa {

// That of the ALiBi paper for this head of so many.
double usual_slope(std::int64_t heads, std::int64_t h);
void fill_usual_slopes(Tensor& slopes);

// The one that the inputs hold. 0 without ALiBi.
double slope_of(const Case& c, const Tensors& inputs, std::int64_t h);

}  // namespace sdpa
