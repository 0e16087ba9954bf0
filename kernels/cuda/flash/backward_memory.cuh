// The backward kernel's shared memory, and the part of the problem that a block has.
#pragma once

#include "kernels/cuda/flash/backward_rows.cuh"
#include "kernels/cuda/flash/pipeline.cuh"
#include "kernels/cuda/flash/walk.cuh"

namespace sdpa::kernels::cuda::hopper {

// Comes with each block of rows.
struct alignas(16) RowStep : Step {
  int head = 0;
  int owed = 0;  // the entry of the step before, whose dQ this one adds
};

template <BackwardShape S>
struct BackwardMemory {
  static constexpr int kRows = S.rows();
  static constexpr int kWarps = S.kGroups * kGroupWarps;
  static constexpr int kPartBytes = GradQPart::kFloats * sizeof(float);
  using KeyTile = Tile<S.kKeys, S.dim>;
  using RowsTile = Tile<kRows, S.dim>;
  using ScoreTile = Tile<S.kKeys, kRows>;
  using Statistics = RowStatistics<kRows, S.general>;
  static_assert(sizeof(Statistics) == S.statistics_bytes() && S.shared_bytes() <= kSharedLimit);

  std::uint32_t base = aligned_shared_base();

  SDPA_DEVICE KeyTile k() const { return {base}; }
  SDPA_DEVICE KeyTile v() const { return k()[1]; }
  SDPA_DEVICE RowsTile q(int stage) const { return RowsTile{k()[2].address}[stage]; }
  SDPA_DEVICE RowsTile grad_out(int stage) const { return q(S.stages + stage); }
  SDPA_DEVICE ScoreTile grad_scores(int stage) const {
    return ScoreTile{grad_out(S.stages).address}[stage];
  }
  SDPA_DEVICE std::uint32_t grad_q(int warp) const {
    return grad_scores(2).address + warp * kPartBytes;
  }
  SDPA_DEVICE std::uint32_t statistics(int stage) const {
    return grad_q(kWarps) + stage * sizeof(Statistics);
  }

  SDPA_DEVICE Ring<1> key_ring() const { return {statistics(S.stages)}; }
  SDPA_DEVICE Ring<S.stages> row_ring() const { return {key_ring().barriers + Ring<1>::kBytes}; }
  // At the dS' of the block's step number `count`. Every warp both fills and reads it.
  SDPA_DEVICE Ring<2> score_ring(int count = 0) const {
    return {row_ring().barriers + Ring<S.stages>::kBytes, count & 1, count >> 1 & 1};
  }
  SDPA_DEVICE RowStep& step(int stage) const {
    return shared_at<RowStep>(score_ring().barriers + Ring<2>::kBytes + stage * sizeof(RowStep));
  }
};

SDPA_DEVICE Order::Place own_place(const BackwardParams& params) {
  return params.order.place(static_cast<int>(blockIdx.x));
}

// The first of a tile's keys.
SDPA_DEVICE Corner corner_of_keys(const BackwardParams& params, Order::Place place) {
  const int head = place.head / params.shares;
  const int kv_heads = params.problem.kv_heads;
  return {0, place.rank * BackwardShape::kKeys, head % kv_heads, head / kv_heads};
}

}  // namespace sdpa::kernels::cuda::hopper
