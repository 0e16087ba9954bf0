// Two identities that hold in each column of each group, whatever the mask, dropout, sinks or
// softcap. With P the weights and dS the scores' gradient, both sides are one double sum:
//
//   Σ_keys v·dv = Σ_rows dout·out     since dV = Pᵀ dout and out = P V
//   Σ_keys k·dk = Σ_rows q·dq         since dK = dSᵀ Q and dQ = dS K
//
// They take one pass over the tensors and no reference, and every element has a part in them.
#pragma once

#include "bench/problem/inputs.h"
#include "bench/results/accuracy.h"

namespace sdpa {

// Throws Wrong where the two sides differ by more than rounding. Returns false where scores are so
// large, as under a mask that hides with the lowest finite value, that rounding excuses anything.
bool require_gradient_sums(const Case& c, const Tensors& inputs, const Tensors& outputs,
                           Accuracy accuracy);

// The same for one key head of one batch entry.
void require_gradient_sums(const Case& c, const Tensors& inputs, const Tensors& outputs,
                           std::int64_t b, std::int64_t kv_head, Accuracy accuracy);

}  // namespace sdpa
