// Runs of a tensor's elements as fp32. Offsets are in elements, as Tensor::offset gives them.
#pragma once

#include <bit>
#include <cstdint>
#include <span>

#include "kernels/common/problem.h"

namespace sdpa::kernels::cpu {

inline float from_bf16(std::uint16_t bits) {
  return std::bit_cast<float>(std::uint32_t{bits} << 16);
}

inline float from_fp16(std::uint16_t bits) {
  const std::uint32_t sign = (bits & 0x8000U) << 16;
  const std::int32_t magnitude = bits & 0x7fff;
  const std::int32_t rebias = (magnitude >= 0x7c00 ? 255 - 31 : 127 - 15) << 23;
  const float normal = std::bit_cast<float>((magnitude << 13) + rebias);
  const float subnormal = static_cast<float>(magnitude) * 0x1p-24F;
  return std::bit_cast<float>(sign |
                              std::bit_cast<std::uint32_t>(magnitude < 0x400 ? subnormal : normal));
}

// e4m3 has no infinity, and one NaN of each sign.
inline float from_e4m3(std::uint8_t code) {
  const int magnitude = code & 0x7f;
  return from_fp16((code & 0x80) << 8 | (magnitude == 0x7f ? 0x7e00 : magnitude << 7)) * 0x1p8F;
}

inline float from_e5m2(std::uint8_t code) { return from_fp16(code << 8); }

// Value `index` of a row of int4.
inline float from_int4(const std::uint8_t* row, int index) {
  return static_cast<float>(((row[index / 2] >> (index % 2 * 4) & 0xf) ^ 8) - 8);
}

// Both round to nearest, ties to even.
inline std::uint16_t to_bf16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const bool is_nan = (bits & 0x7fffffffU) > 0x7f800000U;
  return (is_nan ? bits | 0x400000U : bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16;
}

inline std::uint16_t to_fp16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const auto magnitude = static_cast<std::int32_t>(bits & 0x7fffffffU);
  // The last place of 0.5 is worth 2^-24, as a subnormal half's is: the addition does the rounding.
  const std::int32_t subnormal =
      std::bit_cast<std::int32_t>(std::bit_cast<float>(magnitude) + 0.5F) & 0x7ff;
  const std::int32_t normal =
      (magnitude - ((127 - 15) << 23) + 0xfff + ((magnitude >> 13) & 1)) >> 13;
  const std::int32_t finite = magnitude < ((127 - 14) << 23) ? subnormal : normal;
  const std::int32_t beyond = magnitude > 0x7f800000 ? 0x7e00 : 0x7c00;
  return ((bits >> 16) & 0x8000U) | (magnitude < ((127 + 16) << 23) ? finite : beyond);
}

// Of a quantised tensor it gives the codes, without their scales.
void load_row(const Tensor& tensor, std::int64_t offset, int count, float* values);
// Multiplies a row of `count` codes by the scales of that row, which begin at `offset`.
void scale_row(const Tensor& scales, std::int64_t offset, int count, float* values);
void store_row(const Tensor& tensor, std::int64_t offset, int count, const float* values);

// What a mask of any type and strides adds to the scores of `count` keys from `first_key` on.
// A bool mask adds 0 or -infinity.
void load_mask(const Tensor& mask, int b, int head, int row, int first_key, int count, float* bias);
// The same for keys in any order.
void gather_mask(const Tensor& mask, int b, int head, int row, std::span<const std::int32_t> keys,
                 float* bias);

}  // namespace sdpa::kernels::cpu
