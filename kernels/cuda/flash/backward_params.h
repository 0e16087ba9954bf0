// What the backward kernels are given.
#pragma once

#include "kernels/cuda/common/dropout.cuh"
#include "kernels/cuda/flash/packed_mask.h"
#include "kernels/cuda/flash/schedule.h"
#include "kernels/cuda/flash/tensor_map.h"

namespace sdpa::kernels::cuda::hopper {

// What the main kernel needs to know of a block of rows.
template <int Rows, bool General>
struct alignas(16) RowStatistics {
  float lse[Rows];  // in base 2; +inf where a row has no weights
  float dot[Rows];  // dO . O
};
template <int Rows>
struct RowStatistics<Rows, true> : RowStatistics<Rows, false> {
  DropoutRow dropout[Rows];
};

struct BackwardParams {
  CUtensorMap q, k, v, grad_out;  // boxes of a step's rows, or of a block's keys
  Problem problem;
  KeyRules rules;
  // The query heads of a key head fall into this many equal shares, each with blocks of its own.
  int shares = 1;
  Order order;  // of shares and their blocks of keys
  // With several shares: each tile's dK and dV before their scale, laid out as grad_q_sums is.
  float* grad_kv_parts = nullptr;

  // Both have an entry for each [batch, head, block of rows].
  int row_blocks = 0;
  void* statistics = nullptr;  // RowStatistics
  // dQ before its scale, as the consumers hold it: [warp, run of 4 elements, lane, 4].
  float* grad_q_sums = nullptr;

  PackedMask mask;  // of the transpose
  Dropout dropout;

  // There are at most 2^30.
  SDPA_HOST_DEVICE std::int64_t entry(int batch, int head, int row_block) const {
    return (batch * problem.heads + head) * row_blocks + row_block;
  }
  std::int64_t entries() const { return entry(problem.batch, 0, 0); }
};

}  // namespace sdpa::kernels::cuda::hopper
