// Makes a quantised case's tensors from those of the same case before quantising.
#pragma once

#include <span>

#include "bench/problem/layout.h"

namespace sdpa {

// The case itself, unless it is quantised.
Case unquantised(Case c);

// Powers of two by which generated Q, K and V are multiplied before they are quantised. They leave
// the scores as they are, and take K's and V's scales far from 1 and from each other.
struct Magnitudes {
  double q = 1;
  double k = 1;
  double v = 1;
};
Magnitudes generated_magnitudes(const Case& c);

// Which code the largest of the values with one scale gets.
enum class Fit : std::uint8_t {
  highest,
  low,  // 32 times the least, so that many fp8 codes are subnormal
  // Another in each neighbour, so that their scales differ even where their values are alike.
  uneven
};

// `wide` is of `unquantised(c)`. The inputs that have no scale are moved over.
Tensors quantise_inputs(const Case& c, Tensors wide, Magnitudes magnitudes, Fit fit);

// The scale that a row's values, or a block of them, get of their own.
float own_scale(const Case& c, std::span<const double> values);

}  // namespace sdpa
