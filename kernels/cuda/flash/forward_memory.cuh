// The forward kernel's shared memory, and the messages that its producer leaves there.
#pragma once

#include "kernels/cuda/flash/forward_params.h"
#include "kernels/cuda/flash/pipeline.cuh"
#include "kernels/cuda/flash/tile.cuh"
#include "kernels/cuda/flash/walk.cuh"

namespace sdpa::kernels::cuda::hopper {

// For a block of V that reaches past a length, which the producer cuts short. It has no registers
// to spare for these.
struct Tail {
  std::uint64_t barrier;  // at which that block arrives
  int parity;
  int keys;  // of the block that is owed, those within the length
};

template <ForwardShape S>
struct ForwardMemory {
  using QTile = Tile<kGroupRows, S.dim>;
  using KTile = Tile<S.keys, S.dim>;
  using VTile = Tile<S.keys, S.dim_v>;
  using OutTile = Tile<kWarpRows, S.dim_v>;
  using KeyRing = Ring<S.stages>;

  // A tile's record is read until a step after its last, and written `stages` + 1 steps ahead.
  static constexpr int kRecords = 8;
  static constexpr int kRecordsAt = S.input_bytes() + S.output_bytes();
  static constexpr int kRingsAt = kRecordsAt + kRecords * sizeof(RowTile);
  static constexpr int kTailAt = kRingsAt + 2 * KeyRing::kBytes + S.groups * Ring<1>::kBytes;
  static constexpr int kStepsAt = kTailAt + sizeof(Tail);
  static_assert(S.stages >= 2 && S.stages + 3 <= kRecords);
  static_assert(kStepsAt + S.stages * sizeof(Step) + kTileAlignment <= S.shared_bytes());
  static_assert(S.shared_bytes() <= kSharedLimit);

  std::uint32_t base = aligned_shared_base();

  SDPA_DEVICE QTile q(int group) const { return QTile{base}[group]; }
  SDPA_DEVICE KTile k(int stage) const { return KTile{q(S.groups).address}[stage]; }
  SDPA_DEVICE VTile v(int stage) const { return VTile{k(S.stages).address}[stage]; }
  SDPA_DEVICE OutTile out(int warp) const { return OutTile{v(S.stages).address}[warp]; }

  // Of the block's tile number `count`.
  SDPA_DEVICE RowTile& record(unsigned count) const {
    return shared_at<RowTile>(base + kRecordsAt + count % kRecords * sizeof(RowTile));
  }
  // Comes with each block of K.
  SDPA_DEVICE Step& step(int stage) const {
    return shared_at<Step>(base + kStepsAt + stage * sizeof(Step));
  }

  SDPA_DEVICE KeyRing k_ring() const { return {base + kRingsAt}; }
  SDPA_DEVICE KeyRing v_ring() const { return {base + kRingsAt + KeyRing::kBytes}; }
  SDPA_DEVICE Tail& tail() const { return shared_at<Tail>(base + kTailAt); }
  SDPA_DEVICE std::uint32_t tail_barrier() const { return base + kTailAt; }
  // At the block's tile number `count`.
  SDPA_DEVICE Ring<1> q_ring(int group, unsigned count) const {
    return {base + kRingsAt + 2 * KeyRing::kBytes + group * Ring<1>::kBytes, 0,
            static_cast<int>(count % 2)};
  }
};

}  // namespace sdpa::kernels::cuda::hopper
