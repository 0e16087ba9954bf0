// ALiBi's term, -slope * |diagonal - key|. A distance is exact before it is multiplied, so scores
// near the diagonal lose nothing however long the sequence is.
#pragma once

#include "kernels/cpu/flash/simd/streams.h"

SDPA_BEGIN_PATH

// For one row, with keys across the lanes.
HWY_INLINE Floats with_alibi(Floats scores, const Block& block, const Scoring& scoring, int row,
                             Ints keys) {
  const Ints distances = Abs(keys - Set(kInts, block.band.diagonal(block.position[row])));
  return NegMulAdd(scoring.decay(splat(block.slope[row])), ConvertTo(kFloats, distances), scores);
}

// The same for a task of few rows, which share the keys of each tile.
class RowAlibi {
 public:
  RowAlibi(const Job& job, Arena& arena, const Block& block)
      : block_(block),
        in_use_(job.problem.alibi_slopes),
        diagonals_(arena.take(in_use_ ? padded(job.tiling.few_rows) : 0)),
        decays_(arena.take(in_use_ ? padded(job.tiling.few_rows) : 0)),
        places_(arena.take(in_use_ ? kDecodeKeys : 0)),
        first_streamed_(arena.take<int>(in_use_ ? kDecodeKeys : 0)) {}

  bool in_use() const { return in_use_; }

  void start(const Streams& streams, const Scoring& scoring) {
    streams_ = streams;
    origin_ = block_.band.diagonal(block_.position[0]);
    for (int row = 0; row < block_.count; row += kLanes) {
      const Ints step = LoadU(kInts, block_.position + row) - Set(kInts, block_.position[0]);
      store(ConvertTo(kFloats, step), diagonals_ + row);
      store(scoring.decay(load(block_.slope + row)), decays_ + row);
    }
    for (int i = 0; i < kDecodeKeys; ++i) first_streamed_[i] = streams.real(streams.keys.begin + i);
  }

  HWY_INLINE void open(int first_key, int count) {
    for (int key = 0; key < kDecodeKeys; key += kLanes) {
      store(ConvertTo(kFloats, real_keys(first_key, count, key) - Set(kInts, origin_)),
            places_ + key);
    }
  }

  // To a row's scores of the tile's vector of keys from `key` on.
  HWY_INLINE Floats add(Floats scores, int row, int key) const {
    return NegMulAdd(splat(decays_[row]), Abs(load(places_ + key) - splat(diagonals_[row])),
                     scores);
  }

 private:
  HWY_INLINE Ints real_keys(int first_key, int count, int key) const {
    if (streams_.holds(first_key)) {
      return LoadU(kInts, first_streamed_ + key) +
             Set(kInts, (first_key - streams_.keys.begin) / streams_.count);
    }
    if (!block_.has_choice() || key >= count) return Iota(kInts, 0) + Set(kInts, first_key + key);
    return load_part(kInts, &block_.chosen[first_key + key], std::min(kLanes, count - key));
  }

  const Block& block_;
  const bool in_use_;
  float *const diagonals_, *const decays_;
  float* const places_;        // of the tile's keys
  int* const first_streamed_;  // the keys of the streams' first tile
  Streams streams_;
  int origin_ = 0;  // from which diagonals and places count
};

// For a tile of scores, [key][row], with rows across the lanes.
class TileAlibi {
 public:
  TileAlibi(const Job& job, Arena& arena, const Block& block)
      : block_(block),
        in_use_(job.problem.alibi_slopes),
        places_(arena.take(in_use_ ? job.tiling.most_keys() + kPadding : 0)) {}

  bool in_use() const { return in_use_; }

  void open(int first_key, int count) {
    if (block_.has_choice()) {
      origin_ = block_.band.diagonal(block_.position[0]);
      for (int key = 0; key < round_up(count, kKeyStep); ++key) {
        places_[key] = block_.chosen[first_key + std::min(key, count - 1)] - origin_;
      }
    } else {
      origin_ = first_key;
      for (int key = 0; key < padded(count); key += kLanes)
        store(Iota(kFloats, key), places_ + key);
    }
  }

  // Adds the term to the column of the rows from `row` on, and returns its greatest scores.
  Floats add(float* scores, int row, KeyRange keys, const Scoring& scoring) const {
    const int shift = block_.band.diagonal(0) - origin_;
    const Floats diagonals =
        ConvertTo(kFloats, LoadU(kInts, block_.position + row) + Set(kInts, shift));
    const Floats decay = scoring.decay(load(block_.slope + row));
    if (!block_.has_choice() && keys.end <= block_.position[row] + shift) {
      return add(scores, keys, decay, [=](Floats place) { return diagonals - place; });
    }
    return add(scores, keys, decay, [=](Floats place) { return Abs(diagonals - place); });
  }

 private:
  template <class Distance>
  HWY_INLINE Floats add(float* scores, KeyRange keys, Floats decay,
                        const Distance& distance) const {
    const float* const places = places_;
    Floats high[] = {splat(kLowest), splat(kLowest), splat(kLowest), splat(kLowest)};
    for_each_run(keys, [&]<int kCount>(std::size_t key, Constant<kCount>) SDPA_INLINE_LAMBDA {
      SDPA_UNROLL for (int i = 0; i < kCount; ++i) {
        float* const at = scores + (key + i) * kPanelRows;
        const Floats score = NegMulAdd(decay, distance(splat(places[key + i])), load(at));
        store(score, at);
        high[i % 4] = Max(score, high[i % 4]);
      }
    });
    return Max(Max(high[0], high[1]), Max(high[2], high[3]));
  }

  const Block& block_;
  const bool in_use_;
  float* const places_;  // of the tile's keys, from origin_
  int origin_ = 0;
};

SDPA_END_PATH
