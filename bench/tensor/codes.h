// Rounds to the types of 8 bits and fewer: from fp32, to nearest, ties to even, and saturating. The
// rounding is that of an fp32 addition, so that loops over these become vector code.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

namespace sdpa {

// NaN gives 0.
template <int kBits>
std::int8_t round_to_integer(double value) {
  constexpr float kWhole = 0x1.8p23;  // its last place is 1
  constexpr std::int32_t kEnd = 1 << (kBits - 1);
  const auto x = static_cast<float>(value);
  const auto sum = std::bit_cast<std::int32_t>(x + kWhole);
  constexpr auto kZero = std::bit_cast<std::int32_t>(kWhole);
  const std::int32_t code = std::clamp(sum, kZero - kEnd, kZero + kEnd - 1) - kZero;
  return static_cast<std::int8_t>(std::isnan(x) ? 0 : code);
}

// The OCP formats. Above `kHighestCode` a code is NaN, or infinite if its fraction is zero.
template <int kFractionBits, int kHighestCode>
struct Fp8 {
  static constexpr int kBias = (1 << (6 - kFractionBits)) - 1;
  static constexpr int kShift = 23 - kFractionBits;
  static constexpr std::int32_t kLeastNormal = (128 - kBias) << 23;
  static constexpr float kHighest =
      std::bit_cast<float>((kHighestCode << kShift) + ((127 - kBias) << 23));

  static double widen(std::uint8_t code) {
    const int exponent = (code & 0x7f) >> kFractionBits;
    const int fraction = code & ((1 << kFractionBits) - 1);
    double size = std::ldexp(fraction + (exponent > 0 ? 1 << kFractionBits : 0),
                             std::max(exponent, 1) - kBias - kFractionBits);
    if ((code & 0x7f) > kHighestCode) size = fraction == 0 ? HUGE_VAL : std::nan("");
    return code >= 0x80 ? -size : size;
  }

  static std::uint8_t round(double value) {
    constexpr std::int32_t kExponent = 0x7f800000;
    const auto bits = std::bit_cast<std::int32_t>(static_cast<float>(value));
    const std::int32_t size = std::min(bits & 0x7fffffff, std::bit_cast<std::int32_t>(kHighest));
    const std::int32_t binade = std::max(size & kExponent, kLeastNormal);
    const std::int32_t whole = binade + (kShift << 23);  // its last place is the code's
    const auto sum =
        std::bit_cast<std::int32_t>(std::bit_cast<float>(size) + std::bit_cast<float>(whole));
    const std::int32_t code = sum - whole + ((binade - kLeastNormal) >> kShift);
    return (bits >> 24 & 0x80) | ((bits & 0x7fffffff) > kExponent ? 0x7f : code);
  }
};

using E4m3 = Fp8<3, 0x7e>;
using E5m2 = Fp8<2, 0x7b>;

}  // namespace sdpa
