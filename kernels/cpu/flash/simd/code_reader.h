// K or V of a quantised cache with its scales, a tile at a time.
#pragma once

#include "kernels/cpu/flash/simd/code_products.h"

SDPA_BEGIN_PATH

class CodeReader {
 public:
  CodeReader(const Problem& p, const Tensor& codes, const Tensor& scales, Arena& arena)
      : scale_tensor_(scales),
        has_key_scales_(has_key_scales(p)),
        has_blocks_(p.kv_scale == SDPA_KV_SCALE_BLOCK32),
        row_bytes_(static_cast<int>(codes.shape[3])),
        scale_reader_(p, scales, arena),
        scales_(arena.take(kDecodeKeys)),
        tile_{.values = row_bytes_ * values_per_element(codes.dtype)},
        copy_bytes_(tile_.values % kPadding == 0
                        ? 0
                        : round_up(row_bytes_, std::max(4 * kLanes, kPadding))),
        copies_(arena.take<std::uint8_t>(kDecodeKeys * copy_bytes_)),
        copy_list_(arena.take<void*>(copy_bytes_ > 0 ? kDecodeKeys : 0)) {}

  // Returns the scale of the tensor or the head, or else 1.
  float start(const Block& block, const Streams& streams) {
    std::fill_n(scales_, kDecodeKeys, 1.0F);
    if (!has_key_scales_) return *scale_tensor_.row<float>(block.task.b, block.task.kv_head, 0);
    scale_reader_.start(block, streams);
    const bool has_fours = streams.count == 4 && !has_blocks_ && scale_tensor_.stride[2] == 1;
    in_fours_ = has_fours ? streams : Streams{};
    return 1;
  }

  // Follows the reader of the codes. A tile's lists last until the second call after this one.
  HWY_INLINE void advance(const CacheReader& codes, int first_key) {
    tile_.rows = codes.rows();
    asm volatile("" ::: "memory");  // one load of both addresses would wait for their two stores
    tile_.ahead = codes.rows_ahead();
    if (!has_key_scales_) return;
    scale_reader_.advance();
    tile_.block_scales = scale_reader_.rows();
    is_in_fours_ = in_fours_.holds(first_key);
    if (!has_blocks_) is_in_fours_ ? gather_fours() : gather_each();
  }

  // Not at once, or the loads would wait for the list's stores.
  HWY_INLINE void prefetch_scales() const {
    if (!has_key_scales_) return;
    void* const* const ahead = scale_reader_.rows_ahead();
    SDPA_UNROLL for (int key = kDecodeKeys - 4; key < kDecodeKeys; ++key)
        CacheReader::prefetch(ahead[key]);
    if (is_in_fours_) return;
    SDPA_UNROLL for (int key = 0; key < kDecodeKeys - 4; ++key) CacheReader::prefetch(ahead[key]);
  }

  const CodeTile& tile() const { return tile_; }
  float* scales() const { return scales_; }  // of the tile's keys, unless they have blocks

  // Where a row is no multiple of kPadding values, this gives copies that are padded with zeros.
  HWY_INLINE const CodeTile& in_whole_spans(const CodeTile* tile) {
    return HWY_LIKELY(copy_bytes_ == 0) ? *tile : copy(*tile);
  }

 private:
  // Each of four streams has four neighbouring scales.
  HWY_INLINE void gather_fours() const {
    const hn::Full128<float> tag;
    const hn::Full128<std::uint64_t> pairs;
    decltype(Zero(tag)) fours[4];
    SDPA_UNROLL for (int stream = 0; stream < 4; ++stream) {
      fours[stream] = LoadU(tag, scale_reader_.row<float>(stream));
    }
    float* const to = scales_;
    SDPA_UNROLL for (int half = 0; half < 2; ++half) {
      const auto zip = [&](auto a, auto b) SDPA_INLINE_LAMBDA {
        return BitCast(pairs, half == 0 ? InterleaveLower(tag, a, b) : InterleaveUpper(tag, a, b));
      };
      const auto ab = zip(fours[0], fours[1]), cd = zip(fours[2], fours[3]);
      StoreU(BitCast(tag, InterleaveLower(pairs, ab, cd)), tag, to + 8 * half);
      StoreU(BitCast(tag, InterleaveUpper(pairs, ab, cd)), tag, to + 8 * half + 4);
    }
  }

  HWY_NOINLINE void gather_each() const {
    void* const* const rows = scale_reader_.rows();
    float* const to = scales_;
    SDPA_UNROLL for (int key = 0; key < kDecodeKeys; ++key)
        std::memcpy(to + key, rows[key], sizeof(float));
  }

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

  const Tensor& scale_tensor_;
  const bool has_key_scales_, has_blocks_;
  const int row_bytes_;
  CacheReader scale_reader_;
  float* const scales_;
  CodeTile tile_, copied_;
  const int copy_bytes_;
  std::uint8_t* const copies_;
  void** const copy_list_;
  Streams in_fours_;
  bool is_in_fours_ = false;
};

SDPA_END_PATH
