// What the decode kernel does differently on a quantised cache.
//
// Products are taken on the codes. A key's scale multiplies its score, and a value's its weight.
// Under block32 that is done for each block.
#pragma once

#include "kernels/cpu/flash/simd/code_queries.h"
#include "kernels/cpu/flash/simd/code_reader.h"
#include "kernels/cpu/flash/simd/scale_reader.h"

SDPA_BEGIN_PATH

class QuantisedCache {
 public:
  // `rows` is a multiple of kMostCodeRows. `sums` has the task's sums of values.
  QuantisedCache(const Job& job, Arena& arena, int rows, Matrix sums)
      : kernels_(code_kernels_for(job)),
        queries_(job.problem, kernels_, arena, rows),
        keys_(job.problem.k, arena),
        values_(job.problem.v, arena),
        key_scales_(job.problem, job.problem.k_scale, arena),
        value_scales_(job.problem, job.problem.v_scale, arena),
        sums_(sums),
        dim_v_(round_up(job.problem.head_dim_v, kPadding)),
        products_(arena.take(kTile)),
        weights_(arena.take(value_scales_.blocks() * kTile)) {}

  void start(const Block& block, const Streams& streams) {
    rows_ = block.count;
    boost_ = kFirstBoost;
    most_value_scale_ = kMostBoosted / kFirstBoost;
    key_scales_.start(block, streams);
    value_scales_.start(block, streams);
    queries_.start(block);
  }

  HWY_INLINE void advance(const CacheReader& keys, const CacheReader& values, int first_key) {
    keys_.advance(keys);
    values_.advance(values);
    key_scales_.advance(first_key);
    value_scales_.advance(first_key);
  }

  bool takes_most_rows() const {
    return kernels_.keys->of_most_rows != nullptr && kernels_.values->of_most_rows != nullptr;
  }

  // Of `rows` rows from `row` on with the tile's keys, scales and all.
  HWY_INLINE void multiply(int row, int rows) {
    const float limit = queries_.most_scale_for_shorts();
    const bool takes_shorts = limit >= 0 && !key_scales_.exceed(limit);
    const CodeQueries::Rows queries = takes_shorts ? queries_.shorts(row) : queries_.floats(row);
    const auto& kernel = takes_shorts ? *kernels_.short_keys : *kernels_.keys;
    kernel(rows, keys_.in_whole_spans(&keys_.tile()),
           {queries.words, queries.units, key_scales_.scales(), products_});
    flush();
  }

  // Both are [row][kDecodeKeys], from the latest product's first row.
  float* products() const { return products_; }
  float* weights() const { return weights_; }

  // Adds the tile's values to the sums of kRows rows, but only after the next product with keys,
  // or at a flush. So neither product waits for the exponentials.
  template <int kRows>
  HWY_INLINE void add(int row) {
    key_scales_.prefetch();
    value_scales_.prefetch();
    if (value_scales_.is_per_key()) scale_weights<kRows>();
    const std::size_t block_step = value_scales_.blocks() > 1 ? kTile : 0;
    waiting_ = {kRows, values_.tile(), {weights_, block_step, sums_.at(row, 0)}};
  }

  HWY_INLINE void flush() {
    if (waiting_.rows == 0) return;
    (*kernels_.values)(std::exchange(waiting_.rows, 0), values_.in_whole_spans(&waiting_.tile),
                       waiting_.operands);
  }

  // Turns the sums of codes into sums of values, in the order of their dims.
  void finish() {
    flush();
    for (int row = 0; row < rows_; ++row) kernels_.values->reorder(sums_.row(row), dim_v_);
    if (value_scales_.is_per_key()) return scale_sums(1 / boost_);
    scale_sums(*value_scales_.scales());
  }

 private:
  static constexpr int kTile = kMostCodeRows * kDecodeKeys;

  // A scale lies far below its values, and a span's codes far above them. So that a weight times a
  // scale cannot vanish, it is boosted. So that the sums cannot overflow, large scales lower the
  // boost.
  static constexpr float kFirstBoost = 0x1p40F, kMostBoosted = 0x1p48F, kBoostStep = 0x1p-16F;

  template <int kRows>
  HWY_INLINE void scale_weights() {
    while (HWY_UNLIKELY(value_scales_.exceed(most_value_scale_))) {
      boost_ *= kBoostStep;
      most_value_scale_ /= kBoostStep;
      scale_sums(kBoostStep);
    }
    const Floats boost = splat(boost_);
    const float* const scales = value_scales_.scales();
    const int blocks = value_scales_.blocks();
    SDPA_UNROLL for (int key = 0; key < kDecodeKeys; key += kLanes) {
      float* to = weights_ + key;
      Floats weights[kRows];
      SDPA_UNROLL for (int i = 0; i < kRows; ++i) weights[i] = load(to + i * kDecodeKeys);
      for (int block = 0; block < blocks; ++block, to += kTile) {
        const Floats scale = load(scales + block * kDecodeKeys + key) * boost;
        SDPA_UNROLL for (int i = 0; i < kRows; ++i) store(weights[i] * scale, to + i * kDecodeKeys);
      }
    }
  }

  HWY_NOINLINE void scale_sums(float factor) const {
    for (int row = 0; row < rows_; ++row) {
      float* const sums = sums_.row(row);
      for (int at = 0; at < dim_v_; at += kLanes) store(load(sums + at) * splat(factor), sums + at);
    }
  }

  const CodeKernels kernels_;
  CodeQueries queries_;
  CodeReader keys_, values_;
  ScaleReader key_scales_, value_scales_;
  const Matrix sums_;
  const int dim_v_;  // padded
  float *const products_, *const weights_;

  // The task.
  int rows_ = 0;
  float boost_ = 1, most_value_scale_ = 0;

  struct {
    int rows = 0;
    CodeTile tile;
    ValueOperands operands{};
  } waiting_;
};

SDPA_END_PATH
