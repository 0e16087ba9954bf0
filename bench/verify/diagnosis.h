// Explains a wrong output by a known mistake: one whose result the failed rows match.
#pragma once

#include <string>

#include "bench/verify/judge.h"

namespace sdpa {

// Empty where no known mistake fits. `options` are those that gave `wanted`.
std::string likely_cause(const Case& c, const Tensors& inputs, const ReferenceOptions& options,
                         Role role, const Tensor& got, const ReferenceRows& wanted,
                         const Judgement& judgement);

}  // namespace sdpa
