// The mma.sync kernels, for sm_80 and later. The `efficient` backend is these functions, and
// `flash` calls them for the shapes that suit mma.sync better than wgmma.
#pragma once

#include <memory>
#include <string>

#include "kernels/common/plugin.h"
#include "kernels/cuda/common/quantised.h"
#include "kernels/cuda/efficient/tuning.h"

namespace sdpa::kernels::cuda::efficient {

// The types that these kernels take.
inline constexpr DTypeSet kDTypes{DType::fp32, DType::fp16, DType::bf16, DType::e4m3};
inline constexpr DTypeSet kMaskDTypes{DType::boolean, DType::fp32, DType::fp16, DType::bf16};

// Throws a Refusal for what make_plan cannot do on the current device. Needs no tensor's data.
void accept(const Problem& problem, const Tuning& tuning = {});

// The forward pass, and the backward pass too where the problem has one. It picks among the
// kernels for long, small, short-query and ragged shapes by itself.
std::unique_ptr<Plan> make_plan(const Problem& problem, const Tuning& tuning = {});

// The launches of the forward pass, in words.
std::string describe(const Problem& problem, const Tuning& tuning = {});

// Only Plan::backward. It follows any forward pass that wrote `out` and `lse` and drew its dropout
// mask from common/dropout.cuh. An additive mask also needs each row's RowTotal::residue, laid out
// as `lse` is.
std::unique_ptr<Plan> make_backward(const Problem& problem, const float* lse_residue = nullptr);

}  // namespace sdpa::kernels::cuda::efficient
