// A case, restated in the terms that cuDNN takes.
#pragma once

#include <optional>
#include <string>

#include "kernels/common/problem.h"

namespace sdpa::kernels::cuda::cudnn {

// The types that the backend takes.
inline constexpr DTypeSet kDTypes{DType::fp16, DType::bf16, DType::e4m3};
inline constexpr DTypeSet kMaskDTypes{DType::boolean, DType::fp32, DType::fp16, DType::bf16};

struct Form {
  // Its mask is additive, and it has no chunk or prefix. It has ALiBi only under top-left
  // causality.
  // Tensors that the backend has to make have no data yet.
  Problem problem;
  int first_key = 0;  // the case's key that is this form's key 0

  bool makes_bias = false;      // the case's own mask does not serve
  bool band_in_bias = false;    // causality, the windows, the chunk and the prefix are in that bias
  bool alibi_in_bias = false;   // so is ALiBi, and the bias is then fp32
  bool returns_lse = false;     // cuDNN's statistics are the case's log-sum-exp
  bool narrows_output = false;  // the output is e4m3 codes with the case's scale of V; its own is 1
  std::string as_mask;          // the axes that cuDNN is given only as that bias, by name
};

// Throws Refusal for what cuDNN cannot do, or is known to get wrong.
Form form_of(const Problem& p);

// cuDNN's fp8 attention has a 16-bit output only on sm_100 and sm_103. On other chips, this gives
// the form one of e4m3.
void fit_output_to_chip(Form& form, int capability);

// cuDNN's diagonal band: a row sees keys after d - left, and up to d + right.
struct DiagonalBand {
  std::optional<std::int64_t> left, right;
  bool bottom_right = false;  // only where that differs from top left

  explicit operator bool() const { return left || right; }
};

DiagonalBand diagonal_band(const Problem& p);

// Whether cuDNN is given each batch entry's lengths.
bool needs_lengths(const Problem& p);

}  // namespace sdpa::kernels::cuda::cudnn
