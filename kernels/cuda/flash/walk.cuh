// The steps of a tile, as its producer warp decides them and tells its consumers.
//
// The forward pass keeps rows and walks over keys. The backward pass walks the transpose: its
// tile's "rows" are keys, and its mask is packed that way round.
#pragma once

#include "kernels/cuda/common/fragment.cuh"
#include "kernels/cuda/flash/packed_mask.h"
#include "kernels/cuda/flash/schedule.h"

namespace sdpa::kernels::cuda::hopper {

struct alignas(8) Step {
  static constexpr int kFirst = 1;   // of its tile
  static constexpr int kLast = 2;    // of its tile
  static constexpr int kEdge = 4;    // a rule or a length hides some pairs
  static constexpr int kMasked = 8;  // the mask changes some scores
  static constexpr int kDone = 16;   // no step, and nothing loaded

  int start = 0;  // its first key, or in the backward pass its first row
  int flags = 0;

  SDPA_DEVICE bool is(int flag) const { return (flags & flag) != 0; }
};

// Steps of `Size` over a span, without those that the mask hides. The whole warp walks together.
// Only with `TakesGap` may the span have a prefix.
template <int Groups, int Size, bool TakesMask, bool TakesGap = false>
class Walk {
 public:
  static_assert(!TakesMask || Size == PackedMask::kKeys || Size == 2 * PackedMask::kKeys);

  SDPA_DEVICE Walk(const PackedMask& mask, const RowTile& tile, BlockSpan span)
      : mask_(mask), tile_(tile), span_(span), scanned_(TakesGap ? 0 : span.begin) {}

  // A tile that sees nothing still has a step, which gives its rows their zeros.
  SDPA_DEVICE Step first() {
    Step step = next();
    if (step.is(Step::kDone)) step = {0, Step::kEdge | (has_mask() ? Step::kMasked : 0)};
    step.flags |= Step::kFirst;
    return step;
  }

  SDPA_DEVICE Step next() {
    if (!has_mask()) {
      jump_gap();
      return scanned_ < span_.end ? at(scanned_++, false) : Step{0, Step::kDone};
    }
    while (shown_ == 0 && scanned_ < span_.end) scan();
    if (shown_ == 0) return {0, Step::kDone};
    const int bit = __ffs(static_cast<int>(shown_)) - 1;
    shown_ &= shown_ - 1;
    return at(scanned_ - kWarpSize + bit, (changed_ >> bit & 1) != 0);
  }

 private:
  SDPA_DEVICE bool has_mask() const { return TakesMask && mask_.flags != nullptr; }

  SDPA_DEVICE bool in_gap(int block) const { return TakesGap && span_.in_gap(block); }
  SDPA_DEVICE void jump_gap() {
    if (in_gap(scanned_)) scanned_ = span_.begin;
  }

  SDPA_DEVICE Step at(int block, bool masked) const {
    return {block * Size, (span_.on_edge(block) ? Step::kEdge : 0) | (masked ? Step::kMasked : 0)};
  }

  // Each lane reads the flags of one of the next 32 blocks.
  SDPA_DEVICE void scan() {
    constexpr int kPatches = Size / PackedMask::kKeys;
    jump_gap();
    const int block = scanned_ + lane_index();
    std::uint32_t flags = 0;
#pragma unroll
    for (int group = 0; group < Groups; ++group) {
      const int row = tile_.group_row(group);
      if (block >= span_.end || in_gap(block) || row >= tile_.lengths.seq_q) continue;
      const int patch = mask_.first_patch(tile_.batch, tile_.head, row) + block * kPatches;
#pragma unroll
      for (int i = 0; i < kPatches; ++i) flags |= mask_.flags[patch + i];
    }
    shown_ = __ballot_sync(kWholeWarp, (flags & PackedMask::kShowsKey) != 0);
    changed_ = __ballot_sync(kWholeWarp, (flags & PackedMask::kChangesScore) != 0);
    scanned_ += kWarpSize;
  }

  const PackedMask& mask_;
  const RowTile& tile_;
  BlockSpan span_;
  int scanned_;
  std::uint32_t shown_ = 0, changed_ = 0;  // a bit for each of the 32 blocks before `scanned_`
};

}  // namespace sdpa::kernels::cuda::hopper
