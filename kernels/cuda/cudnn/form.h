// A case, restated in the terms that cuDNN takes.
#pragma once

#include "kernels/common/problem.h"

namespace sdpa::kernels::cuda::cudnn {

// The types that the backend takes.
inline constexpr DTypeSet kDTypes{DType::fp16, DType::bf16};
inline constexpr DTypeSet kMaskDTypes{DType::boolean, DType::fp32, DType::fp16, DType::bf16};

struct Form {
  // Its mask is additive. Tensors that the backend has to make have no data yet.
  Problem problem;
  int first_key = 0;  // the case's key that is this form's key 0

  bool makes_bias = false;    // the case's own mask does not serve
  bool band_in_bias = false;  // causality and the window are part of that bias
  bool returns_lse = false;   // cuDNN's statistics are the case's log-sum-exp
};

// Throws Refusal for what cuDNN cannot do, or is known to get wrong.
Form form_of(const Problem& p);

// Whether cuDNN is given each batch entry's lengths.
bool needs_lengths(const Problem& p);

}  // namespace sdpa::kernels::cuda::cudnn
