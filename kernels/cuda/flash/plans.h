// The workspaces and launches of the Hopper kernels.
#pragma once

#include "kernels/cuda/flash/dispatch.h"

namespace sdpa::kernels::cuda::hopper {

// The types that the backend takes.
inline constexpr DTypeSet kDTypes{DType::fp16, DType::bf16};
inline constexpr DTypeSet kMaskDTypes{DType::boolean, DType::fp32, DType::fp16, DType::bf16};

// With no backward choice, a backward pass is the mma.sync kernels'.
std::unique_ptr<Plan> make_plan(const Problem& problem, const ForwardChoice& forward,
                                const std::optional<BackwardChoice>& backward);

}  // namespace sdpa::kernels::cuda::hopper
