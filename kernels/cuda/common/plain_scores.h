// The cases whose products go to the softmax as they are. Schedules and kernels both ask.
#pragma once

#include "kernels/common/problem.h"

namespace sdpa::kernels::cuda {

// The softmax cannot apply a smaller scale, since zero times a hidden product is NaN.
inline constexpr float kLeastUnit = 1e-30F;

// Whether the softmax can apply the scale itself, to products that are at most hidden.
SDPA_HOST_DEVICE inline bool has_plain_scores(const Problem& p) {
  return p.scale > kLeastUnit && p.softcap == 0 && !p.mask && !p.alibi_slopes;
}

}  // namespace sdpa::kernels::cuda
