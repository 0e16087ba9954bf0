// The codes of a quantised tensor, one at a time.
#pragma once

#include "kernels/cuda/common/element.cuh"
#include "kernels/cuda/common/quantised.h"

namespace sdpa::kernels::cuda {

// e5m2 is the high byte of an fp16.
SDPA_DEVICE float from_e5m2(unsigned code) {
  return to_float(bits_as<Half>(static_cast<std::uint16_t>(code << 8)));
}

// As an fp16, the fields of an e4m3 give 2^-8 of its value.
SDPA_DEVICE float from_e4m3(unsigned code) {
  const unsigned size = (code & 0x7f) == 0x7f ? 0x7fff : (code & 0x7f) << 7;
  return 256 * to_float(bits_as<Half>(static_cast<std::uint16_t>((code & 0x80) << 8 | size)));
}

SDPA_DEVICE float code_at(DType dtype, const std::uint8_t* row, int index) {
  const int byte = row[dtype == DType::int4 ? index / 2 : index];
  if (dtype == DType::int4) return static_cast<float>(((byte >> 4 * (index % 2) & 15) ^ 8) - 8);
  if (dtype == DType::int8) return static_cast<float>((byte ^ 128) - 128);
  return dtype == DType::e4m3 ? from_e4m3(byte) : from_e5m2(byte);
}

}  // namespace sdpa::kernels::cuda
