// The GPU's floating-point formats and roundings.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "bench/tensor/half.h"

namespace sdpa::ptx {

enum class Format { f16, bf16 };

inline float widen(Format format, std::uint16_t bits) {
  if (format == Format::f16) return static_cast<float>(std::bit_cast<Binary16>(bits));
  return std::bit_cast<float>(std::uint32_t{bits} << 16);
}

// To the nearest, and ties to even.
inline std::uint16_t narrow(Format format, float x) {
  if (std::isnan(x)) return 0x7fff;
  if (format == Format::f16) return std::bit_cast<std::uint16_t>(static_cast<Binary16>(x));
  const auto bits = std::bit_cast<std::uint32_t>(x);
  return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

inline float flushed(float x) {
  return std::abs(x) < std::numeric_limits<float>::min() ? std::copysign(0.0F, x) : x;
}

inline float rounded_down(double x) {
  const auto nearest = static_cast<float>(x);
  return nearest > x ? std::nextafter(nearest, -std::numeric_limits<float>::infinity()) : nearest;
}

// Without a branch, which could not be predicted.
inline float rounded_to_zero(double x) {
  const auto nearest = static_cast<float>(x);
  const std::uint32_t beyond = std::abs(nearest) > std::abs(x) ? 1 : 0;
  const std::uint32_t finite = std::abs(nearest) <= std::numeric_limits<float>::max() ? 1 : 0;
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(nearest) - (beyond & finite));
}

}  // namespace sdpa::ptx
