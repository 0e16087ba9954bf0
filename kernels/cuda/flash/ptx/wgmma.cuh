// wgmma: a warpgroup's asynchronous product D (64 x 2 N) = A (64 x 16) B (16 x 2 N) [+ D].
//
// Warp w of the group holds rows 16 w to 16 w + 15 of D as the fragment `float d[N]`. An operand in
// shared memory is a descriptor; it is transposed where its 16 terms run down the rows.
#pragma once

#include <boost/preprocessor/arithmetic/add.hpp>
#include <boost/preprocessor/repetition/enum.hpp>
#include <boost/preprocessor/repetition/repeat_from_to.hpp>
#include <boost/preprocessor/stringize.hpp>

#include "kernels/cuda/common/basics.cuh"

namespace sdpa::kernels::cuda::hopper {

// Before a run of products whose registers other instructions have touched.
SDPA_DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

SDPA_DEVICE void commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits for all but the newest `Pending` committed groups.
template <int Pending>
SDPA_DEVICE void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// Emits nothing, but stops the compiler from moving uses of `x` past the instructions above.
template <int N>
SDPA_DEVICE void pin(float (&x)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) asm volatile("" : "+f"(x[i])::"memory");
}
template <int N>
SDPA_DEVICE void pin(std::uint32_t (&x)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) asm volatile("" : "+r"(x[i])::"memory");
}
// On an address, this keeps the descriptors made from it out of registers between uses.
SDPA_DEVICE void pin(std::uint32_t& x) { asm volatile("" : "+r"(x)); }

// clang-format off
#define SDPA_NAME(z, i, unused) ", %" #i
#define SDPA_BINDING(z, i, unused) "+f"(d[i])
#define SDPA_INPUT(n, i) "%" BOOST_PP_STRINGIZE(BOOST_PP_ADD(n, i))
// Input 0 says whether to add to D.
#define SDPA_TYPED(type, columns, n, operands, transposes, ...)                         \
  asm volatile("{ .reg .pred add; setp.ne.b32 add, " SDPA_INPUT(n, 0) ", 0;"            \
               "wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." type "." type    \
               " {%0" BOOST_PP_REPEAT_FROM_TO(1, n, SDPA_NAME, ~) "}, " operands        \
               ", add, 1, 1, " transposes "; }"                                         \
               : BOOST_PP_ENUM(n, SDPA_BINDING, ~) : "r"(int{add}), __VA_ARGS__)
#define SDPA_PRODUCT(...)                                                               \
  if constexpr (std::is_same_v<T, Half>) {                                              \
    SDPA_TYPED("f16", __VA_ARGS__);                                                     \
  } else {                                                                              \
    static_assert(std::is_same_v<T, Bfloat>);                                           \
    SDPA_TYPED("bf16", __VA_ARGS__);                                                    \
  }

// Both operands are in shared memory, and both or neither is transposed.
#define SDPA_FROM_SHARED(columns, n)                                                    \
  template <class T, bool Transposed>                                                   \
  SDPA_DEVICE void wgmma(float (&d)[n], std::uint64_t a, std::uint64_t b, bool add) {   \
    SDPA_PRODUCT(columns, n, SDPA_INPUT(n, 1) ", " SDPA_INPUT(n, 2),                    \
                 SDPA_INPUT(n, 3) ", " SDPA_INPUT(n, 3),                                \
                 "l"(a), "l"(b), "n"(int{Transposed}))                                  \
  }

// A is four words of a packed fragment.
#define SDPA_FROM_REGISTERS(columns, n)                                                         \
  template <class T, bool Transposed>                                                           \
  SDPA_DEVICE void wgmma(float (&d)[n], const std::uint32_t* a, std::uint64_t b, bool add) {    \
    SDPA_PRODUCT(columns, n,                                                                    \
                 "{" SDPA_INPUT(n, 1) ", " SDPA_INPUT(n, 2) ", " SDPA_INPUT(n, 3) ", "          \
                 SDPA_INPUT(n, 4) "}, " SDPA_INPUT(n, 5), SDPA_INPUT(n, 6),                     \
                 "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int{Transposed}))      \
  }

// NOLINTBEGIN(bugprone-branch-clone): the asm differs
SDPA_FROM_SHARED(64, 32)
SDPA_FROM_SHARED(80, 40)
SDPA_FROM_SHARED(96, 48)
SDPA_FROM_SHARED(112, 56)
SDPA_FROM_SHARED(128, 64)
SDPA_FROM_SHARED(144, 72)
SDPA_FROM_SHARED(160, 80)
SDPA_FROM_SHARED(176, 88)
SDPA_FROM_SHARED(192, 96)
SDPA_FROM_REGISTERS(64, 32)
SDPA_FROM_REGISTERS(128, 64)
SDPA_FROM_REGISTERS(192, 96)
SDPA_FROM_REGISTERS(256, 128)
// NOLINTEND(bugprone-branch-clone)
// clang-format on

#undef SDPA_FROM_REGISTERS
#undef SDPA_FROM_SHARED
#undef SDPA_PRODUCT
#undef SDPA_TYPED
#undef SDPA_INPUT
#undef SDPA_BINDING
#undef SDPA_NAME

}  // namespace sdpa::kernels::cuda::hopper
