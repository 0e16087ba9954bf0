// The part of a case whose scores are in memory at once.
#pragma once

#include "kernels/common/problem.h"

namespace sdpa::kernels::cuda::math {

// The types that the backend takes.
inline constexpr DTypeSet kDTypes{DType::fp32, DType::fp16, DType::bf16, DType::e4m3};
inline constexpr DTypeSet kMaskDTypes{DType::boolean, DType::fp32, DType::fp16, DType::bf16};

// A unit is one key head of one batch entry. Its row i is query i / group of head i % group of the
// group, so that one product serves all the heads that read it.
struct Slab {
  std::int64_t first_unit = 0;
  int units = 0;
  std::int64_t first_row = 0;
  int rows = 0;  // of each unit
  int first_key = 0;
  int keys = 0;  // a range that holds all that these rows see

  SDPA_HOST_DEVICE std::int64_t all_rows() const { return std::int64_t{units} * rows; }
  // Of the scores. Tensor cores want rows aligned to 16 bytes.
  SDPA_HOST_DEVICE int pitch() const { return (keys + 7) / 8 * 8; }
};

struct Query {
  int b, head, row;
};

// Row `index` of the slab's [units, rows].
SDPA_HOST_DEVICE inline Query query_of(const Problem& p, const Slab& slab, std::int64_t index) {
  const std::int64_t unit = slab.first_unit + index / slab.rows;
  const std::int64_t row = slab.first_row + index % slab.rows;
  return {static_cast<int>(unit / p.kv_heads),
          static_cast<int>(unit % p.kv_heads * p.group() + row % p.group()),
          static_cast<int>(row / p.group())};
}

// A row-major matrix for each unit.
struct Matrices {
  void* data = nullptr;
  DType dtype = DType::fp32;
  std::int64_t row_stride = 0;
  std::int64_t unit_stride = 0;

  Matrices after(std::int64_t elements) const {
    return {static_cast<char*>(data) + elements * size_of(dtype), dtype, row_stride, unit_stride};
  }
  Matrices from_row(int row) const { return after(row * row_stride); }
};

inline Matrices dense(void* data, DType dtype, std::int64_t rows, std::int64_t columns) {
  return {data, dtype, columns, rows * columns};
}

}  // namespace sdpa::kernels::cuda::math
