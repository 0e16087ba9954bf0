// The codes of a quantised K or V, a tile at a time.
#pragma once

#include "kernels/cpu/flash/simd/code_tile.h"

SDPA_BEGIN_PATH

class CodeReader {
 public:
  CodeReader(const Tensor& codes, Arena& arena)
      : row_bytes_(static_cast<int>(codes.shape[3])),
        tile_{.values = row_bytes_ * values_per_element(codes.dtype)},
        copy_bytes_(tile_.values % kPadding == 0
                        ? 0
                        : round_up(row_bytes_, std::max(4 * kLanes, kPadding))),
        copies_(arena.take<std::uint8_t>(kDecodeKeys * copy_bytes_)),
        copy_list_(arena.take<void*>(copy_bytes_ > 0 ? kDecodeKeys : 0)) {}

  // Follows the reader of the codes. A tile's lists last until the second call after this one.
  HWY_INLINE void advance(const CacheReader& codes) {
    tile_.rows = codes.rows();
    asm volatile("" ::: "memory");  // one load of both addresses would wait for their two stores
    tile_.ahead = codes.rows_ahead();
  }

  const CodeTile& tile() const { return tile_; }

  // Where a row is no multiple of kPadding values, this gives copies that are padded with zeros.
  HWY_INLINE const CodeTile& in_whole_spans(const CodeTile* tile) {
    return HWY_LIKELY(copy_bytes_ == 0) ? *tile : copy(*tile);
  }

 private:
  HWY_NOINLINE const CodeTile& copy(const CodeTile& tile) {
    for (int key = 0; key < kDecodeKeys; ++key) {
      const auto* const from = static_cast<const std::uint8_t*>(tile.rows[key]);
      std::uint8_t* const to = copies_ + key * copy_bytes_;
      StoreU(Zero(kOctets), kOctets, to + copy_bytes_ - 4 * kLanes);
      for_each_chunk(row_bytes_, 4 * kLanes, [&](int first, auto part) SDPA_INLINE_LAMBDA {
        StoreU(load_part(kOctets, from + first, part), kOctets, to + first);
      });
      copy_list_[key] = to;
    }
    copied_ = tile;
    copied_.rows = copy_list_;
    return copied_;
  }

  const int row_bytes_;
  CodeTile tile_, copied_;
  const int copy_bytes_;
  std::uint8_t* const copies_;
  void** const copy_list_;
};

SDPA_END_PATH
