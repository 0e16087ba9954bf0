// ldmatrix and mma.sync. Below, g is lane / 4 and t is lane % 4.
#pragma once

#include "kernels/cuda/common/basics.cuh"

namespace sdpa::kernels::cuda {

// Four matrices of 8 rows of 16 bytes. Lane 8 i + j gives the address of row j of matrix i;
// r[i] receives bytes 4 t to 4 t + 3 of its row g.
SDPA_DEVICE void load_matrices(std::uint32_t (&r)[4], std::uint32_t row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
               : "r"(row)
               : "memory");
}

// The same, but r[i] receives the 16-bit element g of rows 2 t and 2 t + 1.
SDPA_DEVICE void load_matrices_transposed(std::uint32_t (&r)[4], std::uint32_t row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
               : "r"(row)
               : "memory");
}

#define SDPA_MMA(shape_and_types)                                       \
  asm volatile("mma.sync.aligned." shape_and_types                      \
               " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])         \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

// D (16 x 8) += A (16 rows of 8 words) times the transpose of B (8 rows of 8 words). A word holds
// two 16-bit elements or, where T is float, one TF32.
//   a[i]: row g + 8 (i % 2), word t + 4 (i / 2)      b[i]: row g, word t + 4 i
//   d[i]: row g + 8 (i / 2), column 2 t + i % 2
template <class T>
SDPA_DEVICE void mma(float* d, const std::uint32_t* a, const std::uint32_t* b) {
  if constexpr (std::is_same_v<T, Half>) {  // NOLINT(bugprone-branch-clone): the asm differs
    SDPA_MMA("m16n8k16.row.col.f32.f16.f16.f32");
  } else if constexpr (std::is_same_v<T, Bfloat>) {
    SDPA_MMA("m16n8k16.row.col.f32.bf16.bf16.f32");
  } else {
    static_assert(std::is_same_v<T, float>);
    SDPA_MMA("m16n8k8.row.col.f32.tf32.tf32.f32");
  }
}

#undef SDPA_MMA

}  // namespace sdpa::kernels::cuda
