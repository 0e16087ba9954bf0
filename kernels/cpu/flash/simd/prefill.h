// The forward pass of a block of rows.
//
// Q and the sums of the whole block stay in L2, transposed. Each tile of K and V is packed once and
// used by every panel of the block, and a panel's tile of scores stays in L1 between its products.
#pragma once

#include "kernels/cpu/flash/simd/scores.h"

SDPA_BEGIN_PATH

class Prefill {
 public:
  Prefill(const Job& job, Arena& arena, Block& block)
      : job_(job),
        problem_(job.problem),
        block_(block),
        tile_(job, arena, block),
        values_(arena, job.tiling.most_keys(), problem_.head_dim_v),
        queries_(arena, job.tiling.block_rows, padded(problem_.head_dim) / kPerWord),
        sums_(arena, job.tiling.block_rows, round_up(problem_.head_dim_v, kRowStep)) {}

  void run(const Task* next) {
    pack_queries();
    sums_.clear(block_.padded_count);
    Left values{};
    tile_.for_each(
        block_.task.keys, queries_, next, [&] { values = tile_.by_keys(problem_.v, values_); },
        [&](int row) {
          for (int column = 0; column < tile_.columns(); ++column)
            weigh(row + column * kLanes, column);
          tile_.accumulate(sums_, values, tile_.scores(), problem_.head_dim_v);
        });
    if (block_.task.partial >= 0) return keep_partial();
    block_.finish(tile_.scoring());
    const RowList out = block_.locate(problem_.out, block_.count);
    with_input_type(out.dtype, [&]<class T>(T) { unpack_lanes<T>(sums_, out, block_.factor); });
  }

 private:
  void pack_queries() const {
    const auto pack = [&](const RowList& rows, int first) { pack_lanes(rows, queries_, first); };
    if (problem_.q_scale) return tile_.dequantiser().queries(block_, block_.padded_count, pack);
    pack(block_.locate(problem_.q, block_.padded_count), 0);
  }

  static Floats greatest(const float* scores, KeyRange keys) {
    constexpr int kChains = 4;
    Floats high[kChains];
    SDPA_UNROLL for (Floats& chain : high) chain = splat(kLowest);
    int key = keys.begin;
    for (; key + kChains <= keys.end; key += kChains) {
      SDPA_UNROLL for (int i = 0; i < kChains; ++i) {
        high[i] = Max(load(scores + (key + i) * kPanelRows), high[i]);
      }
    }
    for (; key < keys.end; ++key) high[0] = Max(load(scores + key * kPanelRows), high[0]);
    return Max(Max(high[0], high[1]), Max(high[2], high[3]));
  }

  void raise_peak(int row, Floats high) const {
    const Floats old = load(block_.peak + row);
    const Floats peak = Max(old, high);
    store(peak, block_.peak + row);
    const Floats total = load(block_.total + row);
    if (AllTrue(kFloats, total == Zero(kFloats))) return;
    const Floats shrink = tile_.scoring().weight(old, peak);
    store(total * shrink, block_.total + row);
    const Matrix sums = sums_.from(row);
    for (int dim = 0; dim < problem_.head_dim_v; ++dim) {
      store(load(sums.row(dim)) * shrink, sums.row(dim));
    }
  }

  // Replaces a column's products with the words of their weights.
  void weigh(int row, int column) {
    const bool is_tight = tile_.score(column);
    const KeyRange keys = tile_.keys_of(column);
    float* scores = tile_.scores().words + column * kLanes;
    const Floats peak = load(block_.peak + row);
    if (tile_.scoring().outgrows(tile_.bound(column), peak)) {
      const Floats high = is_tight ? tile_.bound(column) : greatest(scores, keys);
      if (tile_.scoring().outgrows(high, peak)) raise_peak(row, high);
    }
    if (problem_.dropout > 0) return exponentiate<true>(row, scores, keys);
    if constexpr (kPacksCodes) {
      if (tile_.dequantiser().in_use()) return exponentiate<false, true>(row, scores, keys);
    }
    exponentiate<false>(row, scores, keys);
  }

  template <bool kDropout, bool kHasScales = false>
  HWY_NOINLINE void exponentiate(int row, float* scores, KeyRange keys) const {
    const Scoring scoring = tile_.scoring();
    const Floats peak = load(block_.peak + row);
    Floats totals[] = {Zero(kFloats), Zero(kFloats)};
    const float* const scales = tile_.dequantiser().value_scales();
    Dropper dropper = block_.dropper(row, tile_.first_key() + keys.begin);
    for_each_run(keys, [&]<int kCount>(std::size_t key, Constant<kCount>) SDPA_INLINE_LAMBDA {
      Floats weights[kCount];
      SDPA_UNROLL for (int i = 0; i < kCount; ++i) {
        weights[i] = scoring.exponent(load(scores + (key + i) * kPanelRows), peak);
      }
      exp2_each<kCoarseExp>(weights);
      SDPA_UNROLL for (int i = 0; i < kCount; ++i) totals[i % 2] += weights[i];
      SDPA_UNROLL for (Floats& weight : weights) {
        if constexpr (kDropout) weight = IfThenZeroElse(dropper.next_dropped(1), weight);
      }
      SDPA_UNROLL for (int i = 0; kHasScales && i < kCount; ++i) weights[i] *=
          splat(scales[key + i]);
      SDPA_UNROLL for (int i = 0; i < kCount; i += kPerWord) {
        store(join_weights(weights + i), scores + (key + i) / kPerWord * kPanelRows);
      }
    });
    store(load(block_.total + row) + (totals[0] + totals[1]), block_.total + row);
  }

  void keep_partial() const {
    const Partial partial(job_, block_.task);
    partial.keep_state(block_);
    std::fill_n(block_.factor, block_.padded_count, 1.0F);
    for (int row = 0; row < block_.count; ++row) block_.addresses[row] = partial.sums.row(row);
    unpack_lanes<float>(sums_, {block_.addresses, block_.count, problem_.head_dim_v},
                        block_.factor);
  }

  const Job& job_;
  const Problem& problem_;
  Block& block_;
  ScoreTile tile_;
  DimsByKeys values_;
  Panels queries_, sums_;
};

SDPA_END_PATH
