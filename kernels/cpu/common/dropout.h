// The dropout mask, as a function of the seed and of an element's place alone. Philox gives each
// query row a 64-bit stream; a keyed integer hash, cheap in any vector layout, draws its keys.
// Under top-k, a kernel with no backward pass to agree with may count places in INDICES as keys.
#pragma once

#include <cstdint>

namespace sdpa::kernels::cpu {

struct DropoutStream {
  std::uint32_t offset = 0;
  std::uint32_t twist = 0;
};

DropoutStream dropout_stream(std::uint64_t seed, int b, int head, int row);

// Odd multipliers with good avalanche.
inline constexpr std::uint32_t kDropoutStep = 0x9e3779b9U;
inline constexpr std::uint32_t kDropoutMix[2] = {0x7feb352dU, 0x846ca68bU};

inline std::uint32_t dropout_bits(DropoutStream stream, int key) {
  std::uint32_t x = stream.offset + static_cast<std::uint32_t>(key) * kDropoutStep;
  x = (x ^ (x >> 16)) * kDropoutMix[0];
  return (x ^ (x >> 15) ^ stream.twist) * kDropoutMix[1];
}

// An element is dropped where its bits are below this.
inline std::uint32_t dropout_threshold(float rate) {
  return rate < 1 ? static_cast<std::uint32_t>(double{rate} * 0x1p32) : ~std::uint32_t{0};
}

// What the survivors are multiplied by.
inline float dropout_gain(float rate) { return rate < 1 ? 1 / (1 - rate) : 0x1p32F; }

// Zeroes the dropped ones among `count` values from `first_key` on, and scales the others.
void apply_dropout(DropoutStream stream, float rate, int first_key, int count, float* values);

}  // namespace sdpa::kernels::cpu
