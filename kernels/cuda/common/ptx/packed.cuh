// Arithmetic on the two halves of a word at once, for sm_80 and later.
#pragma once

#include "kernels/cuda/common/basics.cuh"

namespace sdpa::kernels::cuda {

// (x & kept) ^ flipped. Given two constants, the compiler would take two instructions.
SDPA_DEVICE std::uint32_t and_xor(std::uint32_t x, std::uint32_t kept, std::uint32_t flipped) {
  std::uint32_t result;
  asm("lop3.b32 %0, %1, %2, %3, 0x6a;" : "=r"(result) : "r"(x), "r"(kept), "r"(flipped));
  return result;
}

// a * b + c on pairs of bf16, subnormal ones too.
SDPA_DEVICE std::uint32_t fma_pairs(std::uint32_t a, std::uint32_t b, std::uint32_t c) {
  std::uint32_t result;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  return result;
}

}  // namespace sdpa::kernels::cuda
