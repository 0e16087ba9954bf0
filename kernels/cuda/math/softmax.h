// The softmax of a slab's materialised scores, and its derivative. All matrices are
// [units, rows, pitch], and come out zero where a key is hidden.
#pragma once

#include <cuda_runtime.h>

#include "kernels/cuda/math/slab.h"

namespace sdpa::kernels::cuda::math {

// From the products q.k to `weights`, of type `dtype`. They are not normalised, since long rows
// would then be subnormal in fp16: `factors` gets what each row of the output is multiplied by.
void softmax(const Problem& p, const Slab& slab, const SdpaCall& call, const float* products,
             void* weights, DType dtype, float* factors);

// In place: `products` become the probabilities after dropout, and `gradients` go from being those
// of these probabilities to being those of the products.
void softmax_backward(const Problem& p, const Slab& slab, const SdpaCall& call, float* products,
                      float* gradients);

}  // namespace sdpa::kernels::cuda::math
