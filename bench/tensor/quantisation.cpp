#include "bench/tensor/quantisation.h"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>

namespace sdpa {

// On the bits, with the sign moved last, since a maximum of floats does not become vector code.
double extreme_of(std::span<const double> values) {
  constexpr std::uint32_t kInfinite = 0xff000000;
  std::uint32_t most = 0;
  for (const double value : values) {
    const std::uint32_t bits =
        std::rotl(std::bit_cast<std::uint32_t>(static_cast<float>(value)), 1);
    most = std::max(most, bits < kInfinite ? bits : 0);
  }
  return std::bit_cast<float>(std::rotr(most, 1));
}

float scale_for(double extreme, double top) {
  if (extreme == 0) return 1;
  return std::max(static_cast<float>(std::abs(extreme)) / static_cast<float>(top), FLT_MIN);
}

float raised_to_fp16(float scale) {
  const auto last_place = static_cast<float>(std::ldexp(1, std::max(std::ilogb(scale) - 10, -24)));
  return scale > -lowest_value(DType::fp16) ? scale : std::ceil(scale / last_place) * last_place;
}

void quantise(DType dtype, std::span<double> values, float scale, std::byte* to) {
  for (double& value : values) value = static_cast<float>(value) / scale;
  store(dtype, values.data(), std::ssize(values), to);
}

}  // namespace sdpa
