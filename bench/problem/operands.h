// The values that a row of Q, K or V stands for, quantised or not.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "bench/problem/layout.h"

namespace sdpa {

// How a kernel makes values of codes. It has no effect on a tensor that is not quantised.
struct Dequantisation {
  std::vector<Role> rounded;  // whose products with their scales are rounded to the output's type
  std::function<void(std::span<double> codes)> misread;  // to reproduce a mistake
};

// Values in a row.
std::int64_t width_of(const Case& c, Role operand);

// `h` and `row` are a key head and a key in K and V.
void load_operand(const Case& c, const Tensors& inputs, Role operand, std::int64_t b,
                  std::int64_t h, std::int64_t row, std::span<double> values,
                  const Dequantisation& how = {});

}  // namespace sdpa
