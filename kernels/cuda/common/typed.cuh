// Elements whose type is known only at run time, for kernels that wait for memory anyway.
#pragma once

#include "kernels/cuda/common/scores.cuh"

namespace sdpa::kernels::cuda {

// The floating-point elements of `data` from `first` on.
struct Elements {
  // All that it tells apart. A backend that uses it asserts that it lists no other.
  static constexpr DTypeSet kDTypes{DType::fp32, DType::fp16, DType::bf16};

  void* data;
  DType dtype;
  std::int64_t first;

  SDPA_DEVICE float load(int i) const {
    if (dtype == DType::fp16) return to_float(at<Half>(i));
    return dtype == DType::bf16 ? to_float(at<Bfloat>(i)) : at<float>(i);
  }
  SDPA_DEVICE void store(int i, float value) const {
    if (dtype == DType::fp16) {
      at<Half>(i) = from_float<Half>(value);
    } else if (dtype == DType::bf16) {
      at<Bfloat>(i) = from_float<Bfloat>(value);
    } else {
      at<float>(i) = value;
    }
  }

 private:
  template <class T>
  SDPA_DEVICE T& at(int i) const {
    return static_cast<T*>(data)[first + i];
  }
};

// A score under the case's mask, if it has one. `row` is mask.offset(batch, head, row).
SDPA_DEVICE float under_mask(float score, const Tensor& mask, std::int64_t row, int key) {
  if (!mask) return score;
  with_mask_type(mask.dtype, [&]<class M>(M) {
    score = masked(score, static_cast<const M*>(mask.data)[row + key * mask.stride[3]]);
  });
  return score;
}

}  // namespace sdpa::kernels::cuda
