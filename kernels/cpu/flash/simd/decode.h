// The forward pass of a few rows, which is bound by memory.
//
// K and V are read once, where they lie. Memory is fastest when it is asked evenly, so a tile is
// short: its products with K, its weights and its products with V follow one another.
#pragma once

#include <optional>

#include "kernels/cpu/flash/simd/alibi.h"
#include "kernels/cpu/flash/simd/dequantiser.h"
#include "kernels/cpu/flash/simd/quantised_cache.h"
#include "kernels/cpu/flash/simd/row_products.h"

SDPA_BEGIN_PATH

// Stands for the element type of any quantised cache.
struct Code {};
template <class T>
inline constexpr bool kIsCode = std::is_same_v<T, Code>;

class Decode {
 public:
  Decode(const Job& job, Arena& arena)
      : job_(job),
        problem_(job.problem),
        block_(job, arena, padded(job.tiling.few_rows)),
        scoring_(problem_),
        capacity_(round_up(job.tiling.few_rows, problem_.is_quantised() ? kMostCodeRows : 1)),
        queries_(take_matrix(arena, capacity_, padded(problem_.head_dim) / kPerWord)),
        sums_(take_matrix(arena, capacity_, padded(problem_.head_dim_v))),
        products_(take_matrix(arena, kMostRows, kKeys / 4 * kLanes)),
        weights_{arena.take(capacity_ * kKeys), kKeys},
        bias_(take_matrix(arena, capacity_, kKeys)),
        totals_(arena.take(round_up(capacity_, kLanes) * kLanes)),
        alibi_(job, arena, block_),
        keys_(problem_, problem_.k, arena),
        values_(problem_, problem_.v, arena) {
    if constexpr (!kPacksCodes) {
      if (problem_.is_quantised()) codes_.emplace(job, arena, capacity_, sums_);
    }
  }

  // On a task of one key head, with elements of type T. Each of its tiles then needs a step.
  template <class T>
  void start(const Task& task) {
    block_.assign(task);
    clear(sums_);
    clear(bias_);
    std::fill_n(totals_, round_up(block_.count, kLanes) * kLanes, 0.0F);
    const KeyRange keys = block_.task.keys;
    if (keys.begin >= keys.end) return;
    seen_by_all_ = longest_seen_by_all(keys);
    streams_ = streams_among(block_, seen_by_all_);
    if (alibi_.in_use()) alibi_.start(streams_, scoring_);
    keys_.start(block_, streams_);
    values_.start(block_, streams_);
    if constexpr (kIsCode<T>) {
      codes_->start(block_, streams_);
    } else {
      pack_queries<T>(block_.locate(problem_.q, block_.count), queries_);
    }
  }

  template <class T>
  HWY_INLINE void step(int first_key) {
    first_key_ = first_key;
    count_ = std::min(kKeys, block_.task.keys.end - first_key);
    const bool is_masked = problem_.mask && !streams_.holds(first_key);
    is_plain_ = !is_masked && !scoring_.rewrites() && first_key >= seen_by_all_.begin &&
                first_key + kKeys <= seen_by_all_.end;
    keys_.advance();
    values_.advance();
    if constexpr (kIsCode<T>) codes_->advance(keys_, values_, first_key);
    if (first_key == streams_.keys.begin) clear(bias_);
    if (is_masked && !load_bias()) {
      if constexpr (kIsCode<T>) codes_->flush();
      return;
    }
    if (HWY_UNLIKELY(alibi_.in_use())) alibi_.open(first_key, count_);
    constexpr int kAtMost = kIsCode<T> ? kCodeRows : kMostRows;
    if (block_.count <= kAtMost) return attend_last<T, kAtMost>(0);
    const int passes = 1 + divide_up(block_.count - kAtMost, kUsualRows);
    int pass = 0;
    if constexpr (kIsCode<T> && kMostCodeRows == 2 * kUsualRows) {
      for (; codes_->takes_most_rows() && (pass + 2) * kUsualRows <= block_.count; pass += 2)
        attend<T, kMostCodeRows>(pass * kUsualRows);
    }
    for (; pass < passes; ++pass) {
      if constexpr (sizeof(T) == sizeof(float)) {  // narrower types are bound by arithmetic here
        keys_.share_prefetches(pass, passes);
        values_.share_prefetches(pass, passes);
      }
      const int row = pass * kUsualRows;
      pass + 1 < passes ? attend<T, kUsualRows>(row) : attend_last<T, kAtMost>(row);
    }
  }

  template <class T>
  void finish() {
    if constexpr (kIsCode<T>) {
      codes_->finish();
    } else {
      for (int row = 0; row < block_.count; ++row) {
        for (int dim = 0; dim < problem_.head_dim_v; dim += FloatSpan<T>::kElements)
          FloatSpan<T>::restore_order(sums_.row(row) + dim);
      }
    }
    for (int row = 0; row < block_.count; row += kLanes)
      store(sum_each(totals_ + row * kLanes), block_.total + row);
    if (block_.task.partial < 0) return write_output(block_, scoring_, sums_);
    const Partial partial(job_, block_.task);
    partial.keep_state(block_);
    for (int row = 0; row < block_.count; ++row) {
      std::copy_n(sums_.row(row), round_up(problem_.head_dim_v, kLanes), partial.sums.row(row));
    }
  }

 private:
  static constexpr int kKeys = kDecodeKeys;  // to a tile
  // Rows at a time. Each pass loads and widens the tile again, so one is best.
  static constexpr int kUsualRows = 4;
  static constexpr int kMostRows = kRegisters > 16 ? 7 : kUsualRows;

  void clear(Matrix rows) const { std::fill_n(rows.words, block_.count * rows.stride, 0.0F); }

  // Later rows never begin or end earlier.
  KeyRange longest_seen_by_all(KeyRange keys) const {
    const KeyRange band{std::max(block_.begin[block_.count - 1], keys.begin),
                        std::min(block_.end[0], keys.end)};
    const KeyRange prefix{keys.begin, std::min(block_.prefix, keys.end)};
    if (band.begin <= prefix.end) return {keys.begin, std::max(prefix.end, band.end)};
    return band.end - band.begin >= prefix.end - prefix.begin ? band : prefix;
  }

  // Returns whether the mask leaves anything of the tile.
  bool load_bias() const {
    Floats differs = Zero(kFloats);
    for (int row = 0; row < block_.count; ++row) {
      float* bias = bias_.row(row);
      block_.load_bias(row, first_key_, count_, bias);
      for (int key = 0; key < count_; key += kLanes) {
        differs = Or(differs, Xor(load(bias + key), splat(kHidden)));
      }
    }
    return any_bit(differs);
  }

  template <class T, int kAtMost>
  HWY_INLINE void attend_last(int row) {
    if (block_.count - row == kAtMost) return attend<T, kAtMost>(row);
    if constexpr (kAtMost > 1) attend_last<T, kAtMost - 1>(row);
  }

  template <class T, int kUsed>
  HWY_NOINLINE void attend(int row) {
    if constexpr (kIsCode<T>) {
      codes_->multiply(row, kUsed);
      for (int i = 0; HWY_UNLIKELY(!is_plain_ || alibi_.in_use()) && i < kUsed; ++i)
        score_codes(row + i, codes_->products() + i * kKeys);
      weigh<kUsed, true, false, true>(row);
      codes_->add<kUsed>(row);
    } else {
      multiply_keys<T, kUsed>(queries_.at(row, 0), keys_, problem_.head_dim, products_);
      if (HWY_UNLIKELY(alibi_.in_use())) {
        is_plain_ ? weigh<kUsed, true, true>(row) : weigh<kUsed, false, true>(row);
      } else {
        is_plain_ ? weigh<kUsed, true, false>(row) : weigh<kUsed, false, false>(row);
      }
      add_values<T, kUsed>({weights_.row(row), static_cast<std::size_t>(count_)}, values_,
                           problem_.head_dim_v, sums_.at(row, 0));
    }
  }

  // Turns a row's products with codes into scores, as `weigh` does with those of other types.
  HWY_NOINLINE void score_codes(int row, float* products) const {
    for (int key = 0; key < kKeys; key += kLanes) {
      const Floats product = load(products + key);
      const Floats scores = is_plain_ ? product : score(row, key, product);
      store(alibi_.in_use() ? alibi_.add(scores, row, key) : scores, products + key);
    }
  }

  HWY_NOINLINE void raise_peak(int row, Floats high) const {
    const Floats peak = Max(MaxOfLanes(kFloats, high), splat(block_.peak[row]));
    const Floats shrink = scoring_.weight(splat(block_.peak[row]), peak);
    block_.peak[row] = GetLane(peak);
    store(load(totals_ + row * kLanes) * shrink, totals_ + row * kLanes);
    for (int dim = 0; dim < padded(problem_.head_dim_v); dim += kLanes) {
      store(load(sums_.row(row) + dim) * shrink, sums_.row(row) + dim);
    }
  }

  // The scores of a row's vector of keys from `key` on.
  HWY_INLINE Floats score(int row, int key, Floats product) const {
    const Floats bias = load(bias_.row(row) + key);
    const Floats score = scoring_.caps() ? scoring_.capped(scoring_.squash(product), bias)
                                         : scoring_.linear(product, bias);
    const Ints keys = Iota(kInts, 0) + Set(kInts, first_key_ + key);
    const int end = first_key_ + count_;
    const auto seen = Or(AndNot(keys < Set(kInts, block_.begin[row]),
                                keys < Set(kInts, std::min(block_.end[row], end))),
                         keys < Set(kInts, std::min(block_.prefix, end)));
    return IfThenElse(RebindMask(kFloats, seen), score, splat(kHidden));
  }

  // Fills rows of weights_, with keys across the lanes.
  template <int kUsed, bool kIsPlain, bool kHasAlibi, bool kHasCodes = false>
  HWY_NOINLINE void weigh(int first_row) const {
    constexpr int kVectors = kKeys / kLanes;
    const Scoring scoring = scoring_;
    const Matrix products = products_;
    const Matrix to = kHasCodes ? Matrix{codes_->weights(), kKeys} : weights_.at(first_row, 0);
    const float* const peaks = block_.peak + first_row;
    float* const totals = totals_ + first_row * kLanes;
    Floats weights[kUsed * kVectors], high[kUsed];
    bool outgrows = false;
    SDPA_UNROLL for (int i = 0; i < kUsed; ++i) {
      high[i] = splat(kLowest);
      SDPA_UNROLL for (int j = 0; j < kVectors; ++j) {
        Floats& weight = weights[i * kVectors + j];
        weight = kHasCodes ? load(codes_->products() + i * kKeys + j * kLanes)
                           : finish_products(products.row(i), j * kLanes);
        if constexpr (!kIsPlain) weight = score(first_row + i, j * kLanes, weight);
        if constexpr (kHasAlibi) weight = alibi_.add(weight, first_row + i, j * kLanes);
        high[i] = Max(weight, high[i]);
      }
      outgrows |= scoring.outgrows(high[i], splat(peaks[i]));
    }
    if (HWY_UNLIKELY(outgrows)) {
      SDPA_UNROLL for (int i = 0; i < kUsed; ++i) {
        if (scoring.outgrows(high[i], splat(peaks[i]))) raise_peak(first_row + i, high[i]);
      }
    }
    SDPA_UNROLL for (int i = 0; i < kUsed * kVectors; ++i) {
      weights[i] = scoring.exponent(weights[i], splat(peaks[i / kVectors]));
    }
    exp2_each(weights);
    SDPA_UNROLL for (int i = 0; i < kUsed * kVectors; ++i) {
      float* const total = totals + i / kVectors * kLanes;
      store(load(total) + weights[i], total);
      store(weights[i], to.row(i / kVectors) + i % kVectors * kLanes);
    }
    for (int i = 0; !kHasCodes && problem_.dropout > 0 && i < kUsed; ++i) {
      block_.drop(first_row + i, first_key_, count_, weights_.row(first_row + i));
    }
  }

  const Job& job_;
  const Problem& problem_;
  Block block_;
  const Scoring scoring_;
  const int capacity_;
  const Matrix queries_, sums_, products_, weights_, bias_;
  float* totals_;  // a vector for each row
  RowAlibi alibi_;
  CacheReader keys_, values_;

  // The task.
  KeyRange seen_by_all_;
  Streams streams_;

  // The tile.
  int first_key_ = 0, count_ = 0;
  bool is_plain_ = false;  // every row sees all of the tile, and only ALiBi adds to its scores

  std::optional<QuantisedCache> codes_;
};

SDPA_END_PATH
