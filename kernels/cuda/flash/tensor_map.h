// How TMA sees a 16-bit tensor of [batch, heads, rows, columns].
#pragma once

#include <cuda.h>

#include "kernels/common/problem.h"

namespace sdpa::kernels::cuda::hopper {

// A box's rows are 128 bytes, the width of the widest swizzle.
inline constexpr int kBoxColumns = 64;

// The first element of a box.
struct Corner {
  int column, row, head, batch;
};

// Whether every row starts on 16 bytes, and the strides are within TMA's reach.
bool suits_tma(const Tensor& tensor);

// For boxes of `rows` by kBoxColumns, swizzled as tile.cuh describes. The map is filled in place:
// the driver needs it aligned to 64 bytes, which g++ 12 does not do for a returned value.
void encode_tensor_map(CUtensorMap& map, const Tensor& tensor, int rows);

}  // namespace sdpa::kernels::cuda::hopper
