// The shapes that the Hopper kernels are built in. Each is compiled for fp16 and for bf16.
#pragma once

#include "kernels/cuda/flash/shapes.h"

namespace sdpa::kernels::cuda::hopper {

// clang-format off
// dim, dim_v, groups, keys, stages, general, lazy, holds_q
inline constexpr ForwardShape kForwardShapes[] = {
    {64, 64, 1, 128, 3},
    {64, 64, 2, 128, 3},
    {64, 64, 3, 128, 3},
    {128, 128, 1, 128},
    {128, 128, 2, 128},
    {128, 128, 2, 128, 3, false, true, true},
    {192, 128, 2, 128},
    {192, 192, 2, 112},
    {256, 256, 2, 80},
    {64, 64, 2, 128, 3, true},
    {128, 128, 2, 128, 2, true},
    {256, 256, 2, 64, 2, true},
    {64, 64, 3, 64, 4, true},
#ifdef SDPA_FLASH_TUNING
    {64, 64, 3, 128, 3, false, false},
    {128, 128, 2, 128, 2, false, true, true},
    {128, 128, 2, 176},
    {128, 128, 3, 64, 4},
    {256, 256, 2, 64},
#endif
};

// dim, stages, general
inline constexpr BackwardShape kBackwardShapes[] = {
    {64, 2},
    {128, 3},
    {64, 2, true},
    {128, 2, true},
#ifdef SDPA_FLASH_TUNING
    {128, 2},
#endif
};
// clang-format on

}  // namespace sdpa::kernels::cuda::hopper
