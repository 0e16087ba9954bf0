// Codes to bf16, exactly and two at a time, for sm_80 and later. Each function takes a code from
// each half of a word: the half's lowest bits, or for fp8 its high byte.
#pragma once

#include "kernels/cuda/common/ptx/packed.cuh"
#include "kernels/cuda/common/quantised.h"

namespace sdpa::kernels::cuda {

inline constexpr std::uint32_t kBfloatOnes = 0x3f803f80;

// The last 7 bits of a bf16 from 128 to 255 count in ones.
SDPA_DEVICE std::uint32_t int4_pair(std::uint32_t x) {
  return fma_pairs(and_xor(x, 0x000f000f, 0x43084308), kBfloatOnes, 0xc308c308);  // less 136
}

// 128 plus the low 7 bits, less 128 or, with the sign bit, 256.
SDPA_DEVICE std::uint32_t int8_pair(std::uint32_t x) {
  return fma_pairs(and_xor(x, 0x007f007f, 0x43004300), kBfloatOnes,
                   and_xor(x, 0x00800080, 0xc300c300));
}

// A code that is not finite gives NaN, as infinity times 0.
SDPA_DEVICE std::uint32_t fp8_pair(std::uint32_t x, const Fp8Format& format) {
  const std::uint32_t fields = and_xor(x, 0x80008000, x >> format.shift & format.fields);
  const std::uint32_t value = fma_pairs(fields, format.rebias, 0);
  return fma_pairs(fma_pairs(value, format.overflow, 0), 0, value);
}

}  // namespace sdpa::kernels::cuda
