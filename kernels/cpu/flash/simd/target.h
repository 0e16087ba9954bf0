// Each file in paths/ compiles the headers of this folder for one instruction set. It defines:
//
//   SDPA_PATH               the namespace of this copy
//   HWY_BASELINE_TARGETS    Highway's target
//   SDPA_BF16_PAIRS         if products are taken on pairs of bf16 rather than on floats
//   SDPA_TILE_INSTRUCTIONS  if AMX takes them: the header that has its instructions
//   SDPA_PANEL_PATCHES      with AMX: the width of a panel, in patches of 32 rows
//   SDPA_FORWARD_ONLY       or SDPA_BACKWARD_ONLY, if another file has the other pass
//
// Only code between SDPA_BEGIN_PATH and SDPA_END_PATH may use that instruction set. With compiler
// flags instead, the linker could hand an AVX-512 copy of a shared inline function to every path.
#pragma once

#define HWY_COMPILE_ONLY_STATIC
#include <hwy/base.h>

// Without optimisation, as under the sanitizers, inlining only multiplies the time to compile.
#ifdef __OPTIMIZE__
#define SDPA_INLINE_LAMBDA __attribute__((always_inline))
#else
#define SDPA_INLINE_LAMBDA
#undef HWY_INLINE
#define HWY_INLINE inline
#undef HWY_FLATTEN
#define HWY_FLATTEN
#endif

#include <hwy/highway.h>

#ifdef SDPA_BF16_PAIRS
#define SDPA_PUSH_TARGET HWY_PUSH_ATTRIBUTES(HWY_TARGET_STR ",avx512bf16")
#define SDPA_POP_TARGET HWY_POP_ATTRIBUTES
#else
#define SDPA_PUSH_TARGET HWY_BEFORE_NAMESPACE();
#define SDPA_POP_TARGET HWY_AFTER_NAMESPACE();
#endif

#define SDPA_BEGIN_PATH SDPA_PUSH_TARGET namespace sdpa::kernels::cpu::SDPA_PATH {
#define SDPA_END_PATH \
  }                   \
  SDPA_POP_TARGET

// For loops over arrays that must stay in registers.
#define SDPA_UNROLL _Pragma("GCC unroll 32")
#define SDPA_UNROLL_4 _Pragma("GCC unroll 4")
