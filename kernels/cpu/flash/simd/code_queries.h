// A task's queries in the forms that the products with K's codes take.
#pragma once

#include <cmath>

#include "kernels/cpu/flash/simd/code_kernels.h"

SDPA_BEGIN_PATH

class CodeQueries {
 public:
  // As in KeyOperands.
  struct Rows {
    float *words, *units;
  };

  // `rows` is a multiple of kMostCodeRows.
  CodeQueries(const Problem& problem, const CodeKernels& kernels, Arena& arena, int rows)
      : problem_(problem),
        kernels_(kernels),
        dim_(round_up(problem.head_dim, kPadding)),
        query_(arena.take(2 * dim_)),
        floats_{arena.take(rows * dim_), arena.take(rows)},
        shorts_{arena.take(kernels.short_keys != nullptr ? rows * dim_ / 2 : 0), arena.take(rows)} {
  }

  void start(const Block& block) {
    most_scale_ = kernels_.short_keys != nullptr ? kMostShortScale : -1;
    for (int row = 0; row < block.count; ++row) {
      load_query(block, row);
      const float power = highest_power();
      if (kernels_.short_keys != nullptr) round_to_shorts(row, power);
      keep_as_floats(row, power);
    }
  }

  // From this row on.
  Rows floats(int row) const { return {floats_.words + start_of(row, dim_), floats_.units + row}; }
  Rows shorts(int row) const {
    return {shorts_.words + start_of(row, dim_ / 2), shorts_.units + row};
  }

  // The largest scale of a key whose product may be taken on shorts. Negative if there is none.
  float most_scale_for_shorts() const { return most_scale_; }

 private:
  static constexpr float kMostShortScale = 0x1p90F;  // times a block's sum, it is still finite

  void load_query(const Block& block, int row) const {
    const auto offset_in = [&](const Tensor& tensor) {
      return tensor.offset(block.task.b, block.head[row], block.position[row]);
    };
    std::fill_n(query_, dim_, 0.0F);
    load_row(problem_.q, offset_in(problem_.q), problem_.head_dim, query_);
    if (problem_.q_scale)
      scale_row(problem_.q_scale, offset_in(problem_.q_scale), problem_.head_dim, query_);
  }

  // The power of two at or below the query's largest element.
  float highest_power() const {
    Floats high = splat(0x1p-100F);
    for (int at = 0; at < dim_; at += kLanes) high = Max(Abs(load(query_ + at)), high);
    return GetLane(And(MaxOfLanes(kFloats, high), splat(HUGE_VALF)));
  }

  // In KeyOperands::queries, where a row has `count` words.
  static std::size_t start_of(unsigned row, std::size_t count) {
    return row / kMostCodeRows * count * kMostCodeRows + std::size_t{row % kMostCodeRows} * kLanes;
  }

  static void spread(const float* words, int count, int row, float* to) {
    to += start_of(row, count);
    for (int at = 0; at < count; at += kLanes) store(load(words + at), to + at * kMostCodeRows);
  }

  // A huge or tiny query gets a unit, which leaves room for the codes and for their span's gain.
  void keep_as_floats(int row, float power) {
    const float unit = floats_.units[row] = power / std::clamp(power, 0x1p-40F, 0x1p40F);
    for (int at = 0; unit != 1 && at < dim_; at += kLanes)
      store(load(query_ + at) * splat(1 / unit), query_ + at);
    kernels_.keys->reorder(query_, dim_);
    spread(query_, dim_, row, floats_.words);
  }

  // A query becomes 16-bit multiples of a power of two. That is exact for all but its smallest
  // elements: in bf16, those under 2^-7 of the largest. What they lose bounds the error of a score,
  // and a tile is taken in floats unless that bound is under a quarter of the output's roundoff.
  void round_to_shorts(int row, float power) {
    float* const floats = query_ + dim_;
    std::copy_n(query_, dim_, floats);
    kernels_.short_keys->reorder(floats, dim_);
    shorts_.units[row] = power * 0x1p-14F;
    const Floats unit = splat(shorts_.units[row]), per_unit = splat(1) / unit;
    const hn::Half<hn::ScalableTag<std::int16_t>> half;
    Floats lost = Zero(kFloats);
    for (int at = 0; at < dim_; at += kLanes) {
      const Floats value = load(floats + at);
      const Ints steps = Min(NearestInt(value * per_unit), Set(kInts, INT16_MAX));
      lost += Abs(NegMulAdd(ConvertTo(kFloats, steps), unit, value));
      store_part(DemoteTo(half, steps), half, floats + at / 2, Whole{});
    }
    spread(floats, dim_ / 2, row, shorts_.words);
    const float largest_code = problem_.k.dtype == DType::int8 ? 128 : 8;
    const float error =
        GetLane(SumOfLanes(kFloats, lost)) * largest_code * std::abs(problem_.scale);
    most_scale_ = std::isfinite(error) ? std::min(most_scale_, roundoff() / 4 / error) : -1;
  }

  float roundoff() const {
    if (problem_.out.dtype == DType::bf16) return 0x1p-8F;
    return problem_.out.dtype == DType::fp16 ? 0x1p-11F : 0x1p-24F;
  }

  const Problem& problem_;
  const CodeKernels& kernels_;
  const int dim_;  // padded
  float* const query_;
  const Rows floats_, shorts_;
  float most_scale_ = -1;
};

SDPA_END_PATH
