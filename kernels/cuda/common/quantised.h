// What the host and the kernels both know of quantised tensors.
#pragma once

#include "kernels/common/problem.h"

namespace sdpa::kernels::cuda {

// The types of codes that the kernels tell apart, and the features that stand for them.
inline constexpr DTypeSet kCodeDTypes{DType::int8, DType::int4, DType::e4m3, DType::e5m2};
inline constexpr std::uint64_t kQuantisedFeatures = SDPA_FEATURE_KV_INT8 | SDPA_FEATURE_KV_INT4 |
                                                    SDPA_FEATURE_KV_FP8_E4M3 |
                                                    SDPA_FEATURE_KV_FP8_E5M2 | SDPA_FEATURE_FP8;

inline constexpr int kScaleBlock = 32;  // values, under SDPA_KV_SCALE_BLOCK32

// In a row of the tensor.
SDPA_HOST_DEVICE inline int values_in_row(const Tensor& tensor) {
  return static_cast<int>(tensor.shape[3]) * (tensor.dtype == DType::int4 ? 2 : 1);
}

// From an fp8 code in the high byte of 16 bits, to bf16. The words hold each constant twice.
struct Fp8Format {
  int shift = 0;               // brings the code's fraction to the start of a bf16's
  std::uint32_t fields = 0;    // the exponent and the fraction, once shifted
  std::uint32_t rebias = 0;    // a power of 2 that makes up for the exponent's bias
  std::uint32_t overflow = 0;  // times this, only the codes that are not finite overflow
};

inline constexpr std::uint32_t kBothHalves = 0x00010001;
// 448 * 1.125 * 2^119 is finite in bf16, and the code after 448 is NaN.
inline constexpr Fp8Format kE4m3Format{4, 0x07f0 * kBothHalves, 0x7b80 * kBothHalves,
                                       0x7b10 * kBothHalves};
// 57344 * 2^112 is, and the code after 57344 is infinity.
inline constexpr Fp8Format kE5m2Format{3, 0x0fe0 * kBothHalves, 0x7780 * kBothHalves,
                                       0x7780 * kBothHalves};

}  // namespace sdpa::kernels::cuda
