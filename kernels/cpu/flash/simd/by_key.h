// The forward pass under top-k, for a stretch of queries that each choose keys of their own.
//
// The stretch's queries and sums stay in L2. Each cell of keys is packed once, and the rows that
// have chosen from it are gathered, so both products are as wide as in the dense kernel. Here a key
// is a lane: then rows are gathered as they lie, and in any number.
#pragma once

#include "kernels/cpu/flash/choosers.h"
#include "kernels/cpu/flash/simd/alibi.h"
#include "kernels/cpu/flash/simd/dequantiser.h"
#include "kernels/cpu/flash/simd/gathered_product.h"

SDPA_BEGIN_PATH

class ByKey {
 public:
  ByKey(const Job& job, Arena& arena, Block& block)
      : problem_(job.problem),
        choosers_(job.choosers),
        block_(block),
        scoring_(problem_),
        width_(job.tiling.cell_keys),
        dims_(round_up(problem_.head_dim_v, kLanes)),
        queries_(take_matrix(arena, job.tiling.block_rows, depth_of(problem_.head_dim))),
        sums_(take_matrix(arena, job.tiling.block_rows, dims_ + kLanes)),
        keys_(take_matrix(arena, padded(problem_.head_dim) / kPerWord, width_)),
        values_(take_matrix(arena, width_ / kPerWord, padded(dims_))),
        product_(arena, std::max(depth_of(problem_.head_dim), dims_)),
        scores_{arena.take(kRows * width_), width_},
        weights_(kPerWord == 1 ? scores_
                               : Matrix{arena.take(kRows * width_ / kPerWord), width_ / kPerWord}),
        bias_(arena.take(width_)),
        dequantiser_(problem_, arena, width_),
        rows_(arena.take<int>(kRows)),
        seen_(arena.take<std::uint64_t>(kRows)),
        queries_of_(arena.take<float*>(kRows)),
        sums_of_(arena.take<float*>(kRows)) {}

  void run(const Task& task) {
    block_.assign(task);
    const auto pack = [&](const RowList& rows, int row) { pack_rows(rows, queries_.at(row, 0)); };
    if (problem_.q_scale) {
      dequantiser_.queries(block_, block_.count, pack);
    } else {
      pack(block_.locate(problem_.q, block_.count), 0);
    }
    std::fill_n(sums_.words, block_.count * sums_.stride, 0.0F);
    for (int cell = first_chosen(0), later = 0; cell < choosers_->cells(); cell = later) {
      later = first_chosen(cell + 1);
      open(cell, later);
      attend(choosers_->of(task, cell));
    }
    for (int row = 0; row < block_.count; ++row) {
      block_.total[row] = GetLane(SumOfLanes(kFloats, load(sums_.row(row) + dims_)));
    }
    write_output(block_, scoring_, sums_);
  }

 private:
  static constexpr int kRows = kGatheredRows;

  int first_chosen(int cell) const {
    while (cell < choosers_->cells() && choosers_->of(block_.task, cell).empty()) ++cell;
    return cell;
  }

  KeyRange keys_of(int cell) const {
    return {cell * width_, std::min((cell + 1) * width_, block_.band.seq_kv)};
  }

  void open(int cell, int later) {
    cell_ = keys_of(cell);
    void* addresses[kMostCellKeys];
    const auto locate = [&](const Tensor& tensor, void** to) {
      return locate_keys(problem_, tensor, block_.task, cell_.begin, cell_.end - cell_.begin,
                         width_, to);
    };
    const auto rows_of = [&](const Tensor& cache) {
      return dequantiser_.in_use() ? dequantiser_.rows(block_, cache, locate)
                                   : locate(cache, addresses);
    };
    pack_lanes(rows_of(problem_.k), [&](int key) { return keys_.at(0, key); });
    pack_joined(rows_of(problem_.v), values_);
    lookahead_.restart();
    lookahead_.add_cache(problem_, block_.task, keys_of(later));
  }

  void attend(std::span<const Chooser> choosers) {
    const Matrix queries = queries_, sums = sums_;
    const int group = block_.group;
    int count = 0;
    for (const auto [keys, query, cell] : choosers) {
      for (int row = query * group, end = row + group; row < end; ++row) {
        rows_[count] = row;
        seen_[count] = keys;
        queries_of_[count] = queries.row(row);
        sums_of_[count] = sums.row(row);
        if (++count == kRows) attend(std::exchange(count, 0));
      }
    }
    if (count > 0) attend(count);
  }

  HWY_NOINLINE void attend(int count) {
    count_ = count;
    product_.gather(queries_of_, keys_, scores_,
                    {count, width_ / kLanes, depth_of(problem_.head_dim)}, lookahead_);
    if (dequantiser_.leaves_scales()) scale_keys(dequantiser_.key_scales());
    if (problem_.mask || scoring_.rewrites() || problem_.alibi_slopes) add_biases();
    hide_unchosen();
    weigh<kMostCellKeys>();
    if (dequantiser_.leaves_scales()) scale_keys(dequantiser_.value_scales());
    if (problem_.dropout > 0 || kPerWord > 1) finish_weights();
    product_.scatter(weights_, values_, sums_of_, {count, dims_ / kLanes, width_ / kPerWord},
                     lookahead_);
  }

  HWY_NOINLINE void scale_keys(const float* scales) const {
    for (int key = 0; key < width_; key += kLanes) {
      const Floats scale = load(scales + key);
      for (float* at = scores_.words + key; at < scores_.row(count_); at += width_)
        store(load(at) * scale, at);
    }
  }

  HWY_NOINLINE void add_biases() const {
    for (int i = 0; i < count_; ++i) {
      const int row = rows_[i];
      if (problem_.mask) {
        load_mask(problem_.mask, block_.task.b, block_.head[row], block_.position[row], cell_.begin,
                  cell_.end - cell_.begin, bias_);
      }
      for (int key = 0; key < width_; key += kLanes) {
        const Floats product = load(scores_.row(i) + key);
        const Floats bias = problem_.mask ? load(bias_ + key) : Zero(kFloats);
        Floats score = scoring_.caps() ? scoring_.capped(scoring_.squash(product), bias)
                                       : scoring_.linear(product, bias);
        if (problem_.alibi_slopes) {
          score = with_alibi(score, block_, scoring_, row,
                             Iota(kInts, 0) + Set(kInts, cell_.begin + key));
        }
        store(score, scores_.row(i) + key);
      }
    }
  }

  HWY_NOINLINE void hide_unchosen() const {
    const int width = width_, count = count_;
    const std::uint64_t whole = ~std::uint64_t{0} >> (kMostCellKeys - width);
    float* scores = scores_.words;
    for (int i = 0; i < count; ++i, scores += width) {
      if (seen_[i] == whole) continue;
      for (int key = 0; key < width; key += kLanes) {
        const std::uint64_t bits = seen_[i] >> key;
        const auto is_seen = LoadMaskBits(kFloats, reinterpret_cast<const std::uint8_t*>(&bits));
        store(IfThenElse(is_seen, load(scores + key), splat(kHidden)), scores + key);
      }
    }
  }

  // Replaces the scores with their weights.
  template <int kWidth>
  void weigh() const {
    if constexpr (kWidth > kLeastCellKeys) {
      if (width_ < kWidth) return weigh<kWidth / 2>();
    }
    constexpr int kVectors = kWidth / kLanes, kAtOnce = std::max(1, kRegisters / 4 / kVectors);
    const Scoring scoring = scoring_;
    int i = 0;
    for (; i + kAtOnce <= count_; i += kAtOnce) weigh_rows<kAtOnce, kVectors>(i, scoring);
    for (; kAtOnce > 1 && i < count_; ++i) weigh_rows<1, kVectors>(i, scoring);
  }

  template <int kCount, int kVectors>
  HWY_INLINE void weigh_rows(int first, const Scoring& scoring) const {
    float* const scores = scores_.words + first * kVectors * kLanes;
    Floats weights[kCount * kVectors];
    bool outgrows = false;
    SDPA_UNROLL for (int i = 0; i < kCount; ++i) {
      Floats* const row = weights + i * kVectors;
      const Floats peak = splat(block_.peak[rows_[first + i]]);
      Floats high = splat(kLowest);
      SDPA_UNROLL for (int j = 0; j < kVectors; ++j) {
        row[j] = load(scores + (i * kVectors + j) * kLanes);
        high = Max(row[j], high);
        row[j] = scoring.exponent(row[j], peak);
      }
      outgrows |= scoring.outgrows(high, peak);
    }
    if (HWY_UNLIKELY(outgrows)) {
      for (int i = 0; i < kCount; ++i) raise_peak(first + i);
      SDPA_UNROLL for (int i = 0; i < kCount * kVectors; ++i) {
        weights[i] = scoring.exponent(load(scores + i * kLanes),
                                      splat(block_.peak[rows_[first + i / kVectors]]));
      }
    }
    exp2_each<kCoarseExp>(weights);
    SDPA_UNROLL for (int i = 0; i < kCount; ++i) {
      float* const totals = sums_of_[first + i] + dims_;
      Floats total = weights[i * kVectors];
      SDPA_UNROLL for (int j = 1; j < kVectors; ++j) total += weights[i * kVectors + j];
      store(load(totals) + total, totals);
    }
    SDPA_UNROLL for (int i = 0; i < kCount * kVectors; ++i) store(weights[i], scores + i * kLanes);
  }

  HWY_NOINLINE void raise_peak(int i) const {
    Floats high = splat(kLowest);
    for (int key = 0; key < width_; key += kLanes) high = Max(load(scores_.row(i) + key), high);
    const float old = block_.peak[rows_[i]];
    if (!scoring_.outgrows(high, splat(old))) return;
    const Floats peak = MaxOfLanes(kFloats, high);
    block_.peak[rows_[i]] = GetLane(peak);
    const Floats shrink = scoring_.weight(splat(old), peak);
    for (float* at = sums_of_[i]; at <= sums_of_[i] + dims_; at += kLanes)
      store(load(at) * shrink, at);
  }

  // Drops some, and makes words of the weights.
  HWY_NOINLINE void finish_weights() const {
    for (int i = 0; problem_.dropout > 0 && i < count_; ++i)
      block_.drop(rows_[i], cell_.begin, width_, scores_.row(i));
    const float* const scores = scores_.words;
    float* const words = weights_.words;
    for (int at = 0, end = count_ * width_; kPerWord > 1 && at < end; at += kLanes)
      store_words(load(scores + at), words, at);
  }

  const Problem& problem_;
  const Choosers* const choosers_;
  Block& block_;
  const Scoring scoring_;
  const int width_, dims_;
  const Matrix queries_;  // [row][word]
  const Matrix sums_;     // [row][dim], and then a vector whose lanes add up to the row's total
  const Matrix keys_;     // [word][key]
  const Matrix values_;   // [word][dim]
  const GatheredProduct product_;
  const Matrix scores_, weights_;
  float* const bias_;
  const Dequantiser dequantiser_;
  Lookahead lookahead_;

  // The cell, and the rows that are gathered for it.
  KeyRange cell_;
  int count_ = 0;
  int* const rows_;
  std::uint64_t* const seen_;
  float **const queries_of_, **const sums_of_;
};

SDPA_END_PATH
