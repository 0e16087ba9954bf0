// What the decode kernel does differently on a quantised cache.
//
// Products are taken on the codes. A key's scale multiplies its score, and a value's its weight, so
// only block32 costs a multiplication for each element.
#pragma once

#include <cmath>

#include "kernels/cpu/flash/simd/code_kernels.h"
#include "kernels/cpu/flash/simd/code_reader.h"

SDPA_BEGIN_PATH

class QuantisedCache {
 public:
  // `rows` is a multiple of kCodeRows.
  QuantisedCache(const Job& job, Arena& arena, int rows)
      : problem_(job.problem),
        kernels_(code_kernels_for(job)),
        keys_(problem_, problem_.k, problem_.k_scale, arena),
        values_(problem_, problem_.v, problem_.v_scale, arena),
        dim_(round_up(problem_.head_dim, kPadding)),
        query_(arena.take(2 * dim_)),
        queries_(arena.take(rows * dim_)),
        shorts_(arena.take(kernels_.short_keys != nullptr ? rows * dim_ / 2 : 0)),
        units_(arena.take(rows)),
        products_(arena.take(kCodeRows * kDecodeKeys)),
        weights_(arena.take(kCodeRows * kDecodeKeys)) {}

  void start(const Block& block, const Streams& streams) {
    const float key_scale = keys_.start(block, streams);
    std::fill_n(keys_.scales(), kDecodeKeys, key_scale);
    value_scale_ = values_.start(block, streams);
    most_scale_ = kernels_.short_keys != nullptr ? HUGE_VALF : -1;
    const int rows = block.count + (block.count % kCodeRows == 3 ? 1 : 0);
    for (int row = 0; row < rows; ++row) {
      std::fill_n(query_, dim_, 0.0F);
      if (row < block.count) load_query(block, row);
      if (kernels_.short_keys != nullptr) round_to_shorts(row);
      kernels_.keys->reorder(query_, dim_);
      spread(query_, dim_, row, queries_);
    }
  }

  HWY_INLINE void advance(const CacheReader& keys, const CacheReader& values, int first_key) {
    keys_.advance(keys, first_key);
    values_.advance(values, first_key);
  }

  // Of `rows` rows from `row` on with the tile's keys, scales and all.
  HWY_INLINE void multiply(int row, int rows) {
    const bool takes_shorts = most_scale_ >= 0 && shorts_suffice();
    const float* const queries = takes_shorts ? shorts_ + row * dim_ / 2 : queries_ + row * dim_;
    const auto& kernel = takes_shorts ? *kernels_.short_keys : *kernels_.keys;
    kernel(rows, keys_.in_whole_spans(&keys_.tile()),
           {queries, units_ + row, keys_.scales(), products_});
    flush();
  }

  // Both are [row][kDecodeKeys], from the latest product's first row. A weight is to be multiplied
  // by its value's scale.
  float* products() const { return products_; }
  float* weights() const { return weights_; }
  const float* value_scales() const { return values_.scales(); }

  // Adds the tile's values to the sums of `rows` rows, but only after the next product with keys,
  // or at a flush. So neither product waits for the exponentials.
  HWY_INLINE void add(int rows, Matrix sums) {
    keys_.prefetch_scales();
    values_.prefetch_scales();
    if (rows == 3) std::fill_n(weights_ + rows * kDecodeKeys, kDecodeKeys, 0.0F);
    waiting_ = {rows, values_.tile(), {weights_, sums}};
  }

  HWY_INLINE void flush() {
    if (waiting_.rows == 0) return;
    (*kernels_.values)(std::exchange(waiting_.rows, 0), values_.in_whole_spans(&waiting_.tile),
                       waiting_.operands);
  }

  // Turns a row's sums of codes into sums of values, in the order of their dims.
  void finish(float* sums) {
    flush();
    const int dim = round_up(problem_.head_dim_v, kPadding);
    kernels_.values->reorder(sums, dim);
    for (int at = 0; at < dim; at += kLanes)
      store(load(sums + at) * splat(value_scale_), sums + at);
  }

 private:
  void load_query(const Block& block, int row) const {
    const auto offset_in = [&](const Tensor& tensor) {
      return tensor.offset(block.task.b, block.head[row], block.position[row]);
    };
    load_row(problem_.q, offset_in(problem_.q), problem_.head_dim, query_);
    if (problem_.q_scale)
      scale_row(problem_.q_scale, offset_in(problem_.q_scale), problem_.head_dim, query_);
  }

  // To a row's places in KeyOperands::queries.
  static void spread(const float* words, int count, int row, float* to) {
    to += row / kCodeRows * kCodeRows * count + row % kCodeRows * kLanes;
    for (int at = 0; at < count; at += kLanes) store(load(words + at), to + at * kCodeRows);
  }

  // A query becomes 16-bit multiples of a power of two. That is exact for all but its smallest
  // elements: in bf16, those under 2^-7 of the largest. What they lose bounds the error of a score,
  // and a tile is taken in floats unless that bound is under a quarter of the output's roundoff.
  void round_to_shorts(int row) {
    float* const floats = query_ + dim_;
    std::copy_n(query_, dim_, floats);
    kernels_.short_keys->reorder(floats, dim_);
    Floats high = splat(0x1p-100F), lost = Zero(kFloats);
    for (int at = 0; at < dim_; at += kLanes) high = Max(Abs(load(floats + at)), high);
    const Floats power = And(MaxOfLanes(kFloats, high), splat(HUGE_VALF));
    const Floats unit = power * splat(0x1p-14F), per_unit = splat(1) / unit;
    units_[row] = GetLane(unit);
    const hn::Half<hn::ScalableTag<std::int16_t>> half;
    for (int at = 0; at < dim_; at += kLanes) {
      const Floats value = load(floats + at);
      const Ints steps = Min(NearestInt(value * per_unit), Set(kInts, INT16_MAX));
      lost += Abs(NegMulAdd(ConvertTo(kFloats, steps), unit, value));
      store_part(DemoteTo(half, steps), half, floats + at / 2, Whole{});
    }
    spread(floats, dim_ / 2, row, shorts_);
    const float largest_code = problem_.k.dtype == DType::int8 ? 128 : 8;
    const float error =
        GetLane(SumOfLanes(kFloats, lost)) * largest_code * std::abs(problem_.scale);
    most_scale_ = std::isfinite(error) ? std::min(most_scale_, roundoff() / 4 / error) : -1;
  }

  float roundoff() const {
    if (problem_.out.dtype == DType::bf16) return 0x1p-8F;
    return problem_.out.dtype == DType::fp16 ? 0x1p-11F : 0x1p-24F;
  }

  HWY_INLINE bool shorts_suffice() const {
    bool suffice = true;
    for (int key = 0; suffice && key < kDecodeKeys; key += kLanes)
      suffice = AllTrue(kFloats, Abs(load(keys_.scales() + key)) <= splat(most_scale_));
    return suffice;
  }

  const Problem& problem_;
  const CodeKernels kernels_;
  CodeReader keys_, values_;
  const int dim_;  // of a query, padded
  float *const query_, *const queries_, *const shorts_, *const units_;
  float *const products_, *const weights_;

  // The task.
  float value_scale_ = 1;
  float most_scale_ = -1;  // of a key whose product may be taken on shorts_

  struct {
    int rows = 0;
    CodeTile tile;
    ValueOperands operands{};
  } waiting_;
};

SDPA_END_PATH
