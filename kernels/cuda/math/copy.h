// Copies between the case's tensors, in any layout and paged or not, and dense matrices.
#pragma once

#include <cuda_runtime.h>

#include "kernels/cuda/math/slab.h"

namespace sdpa::kernels::cuda::math {

struct Copy {
  enum Rows : std::uint8_t { queries, keys };  // the slab's queries, or all keys of its units
  enum Direction : std::uint8_t { gather, scatter };

  Rows rows = queries;
  Direction direction = gather;
  Tensor tensor;
  Matrices matrices;
  const float* factors = nullptr;  // null, or what each row is multiplied by
  Tensor scales;                   // of a tensor of codes, which can only be gathered
};

void copy(const Problem& p, const Slab& slab, const Copy& job, cudaStream_t stream);

}  // namespace sdpa::kernels::cuda::math
