// Values to codes, and the scale that makes them values again.
#pragma once

#include <span>

#include "bench/tensor/dtype.h"

namespace sdpa {

// The finite value that is furthest from zero, or 0.
double extreme_of(std::span<const double> values);

// The scale at which `extreme` is the code `top`, or its negative. It is 1 for 0.
float scale_for(double extreme, double top);

// The least fp16 value that is not below it, as ggml's blocks have an fp16 scale. Beyond fp16's
// range it stays as it is.
float raised_to_fp16(float scale);

// Divides in fp32, as engines do, and stores. `values` is left with the quotients.
void quantise(DType dtype, std::span<double> values, float scale, std::byte* to);

}  // namespace sdpa
