// The forward pass of a few rows, which is bound by memory.
//
// K and V are read once, where they lie, with dims across the lanes. Memory is fastest when it is
// asked evenly and in order. So tiles are short, and each load comes with one prefetch of a later
// tile, in the order of that tile's addresses rather than of the loads.
#pragma once

#include "kernels/cpu/flash/simd/block.h"
#include "kernels/cpu/flash/simd/cache_reader.h"

SDPA_BEGIN_PATH

class Decode {
 public:
  Decode(const Job& job, Arena& arena, Block& block)
      : job_(job),
        problem_(job.problem),
        block_(block),
        scoring_(problem_),
        capacity_(round_up(job.tiling.few_rows, kRows)),
        queries_(take_matrix(arena, capacity_, depth_of(problem_.head_dim))),
        sums_(take_matrix(arena, capacity_, problem_.head_dim_v)),
        products_(take_matrix(arena, kRows, kKeys * kLanes)),
        weights_(take_matrix(arena, capacity_, kKeys)),
        bias_(take_matrix(arena, capacity_, kKeys)),
        totals_(arena.take(kLanes * kLanes)),
        keys_(problem_, problem_.k, arena),
        values_(problem_, problem_.v, arena) {}

  void run() {
    pack_rows(block_.locate(problem_.q, block_.count), queries_);
    std::fill_n(sums_.words, capacity_ * sums_.stride, 0.0F);
    std::fill_n(bias_.words, capacity_ * bias_.stride, 0.0F);
    std::fill_n(totals_, kLanes * kLanes, 0.0F);
    with_input_type(problem_.dtype(), [&]<class T>(T) { stream<T>(); });
    store(sum_each(totals_), block_.total);
    if (block_.task.partial < 0) return write_output(block_, scoring_, sums_);
    const Partial partial(job_, block_.task);
    partial.keep_state(block_);
    for (int row = 0; row < block_.count; ++row) {
      std::copy_n(sums_.row(row), round_up(problem_.head_dim_v, kLanes), partial.sums.row(row));
    }
  }

 private:
  static constexpr int kKeys = kDecodeKeys;     // to a tile
  static constexpr int kRows = 4;               // at a time
  static constexpr int kWide = kRegisters / 8;  // keys or vectors of dims at a time

  template <class T>
  void stream() {
    const KeyRange keys = block_.task.keys;
    // Later rows never begin or end earlier.
    const KeyRange seen_by_all{block_.begin[block_.count - 1], std::min(block_.end[0], keys.end)};
    const bool are_scores_products = !problem_.mask && !scoring_.rewrites();
    for (first_key_ = keys.begin; first_key_ < keys.end; first_key_ += kKeys) {
      count_ = std::min(kKeys, keys.end - first_key_);
      is_plain_ = are_scores_products && first_key_ >= seen_by_all.begin &&
                  first_key_ + kKeys <= seen_by_all.end;
      keys_.move_to(block_.task, first_key_);
      values_.move_to(block_.task, first_key_);
      if (problem_.mask && !load_bias()) continue;
      for (int row = 0; row < block_.count; row += kRows) {
        const int rows = block_.count - row;
        if (rows == 1) attend<T, 1>(row);
        if (rows == 2) attend<T, 2>(row);
        if (rows == 3) attend<T, 3>(row);
        if (rows > 3) attend<T, kRows>(row);
      }
    }
  }

  // Returns whether the mask leaves anything of the tile.
  bool load_bias() const {
    Floats differs = Zero(kFloats);
    for (int row = 0; row < block_.count; ++row) {
      float* bias = bias_.row(row);
      load_mask(problem_.mask, block_.task.b, block_.head[row], block_.position[row], first_key_,
                count_, bias);
      for (int key = 0; key < count_; key += kLanes) {
        differs = Or(differs, Xor(load(bias + key), splat(kHidden)));
      }
    }
    return any_bit(differs);
  }

  template <class T, int kUsed>
  HWY_NOINLINE void attend(int row) const {
    for (int key = 0; key < kKeys; key += kWide) multiply_keys<T, kUsed>(row, key);
    is_plain_ ? weigh<kUsed, true>(row) : weigh<kUsed, false>(row);
    const int dim = problem_.head_dim_v;
    const int wide = dim / (kWide * kLanes) * (kWide * kLanes);
    for (int first = 0; first < wide; first += kWide * kLanes) {
      add_values<T, kUsed, kWide>(row, first, Whole{});
    }
    for_each_chunk(dim - wide, kLanes, [&](int first, auto part) SDPA_INLINE_LAMBDA {
      add_values<T, kUsed, 1>(row, wide + first, part);
    });
  }

  // Leaves a vector for each row and key, whose lanes sum to their product.
  template <class T, int kUsed>
  HWY_INLINE void multiply_keys(int row, int key) const {
    Floats sums[kUsed][kWide];
    SDPA_UNROLL for (auto& of_row : sums) {
      SDPA_UNROLL for (Floats& sum : of_row) sum = Zero(kFloats);
    }
    const Matrix queries = queries_.at(row, 0), products = products_.at(0, key * kLanes);
    const T *rows[kWide], *ahead[kWide];
    SDPA_UNROLL for (int j = 0; j < kWide; ++j) {
      rows[j] = keys_.row<T>(key + j);
      ahead[j] = keys_.dense() ? keys_.ahead<T>(key) + j * kPerVector : keys_.ahead<T>(key + j);
    }
    const std::ptrdiff_t pace = keys_.dense() ? kWide : 1;
    for_each_chunk(problem_.head_dim, kPerVector, [&](int first, auto part) SDPA_INLINE_LAMBDA {
      Floats words[kWide];
      SDPA_UNROLL for (int j = 0; j < kWide; ++j) {
        CacheReader::prefetch(ahead[j] + first * pace);
        words[j] = load_words(rows[j] + first, part);
        if (kUsed > 1) keep_in_register(words[j]);
      }
      SDPA_UNROLL for (int i = 0; i < kUsed; ++i) {
        const Floats query = load(queries.row(i) + first / kPerWord);
        SDPA_UNROLL for (int j = 0; j < kWide; ++j) {
          sums[i][j] = multiply_add(query, words[j], sums[i][j]);
        }
      }
    });
    SDPA_UNROLL for (int i = 0; i < kUsed; ++i) {
      SDPA_UNROLL for (int j = 0; j < kWide; ++j) {
        store(sums[i][j], products.row(i) + j * kLanes);
      }
    }
  }

  HWY_NOINLINE void raise_peak(int row, Floats high) const {
    const Floats peak = Max(MaxOfLanes(kFloats, high), splat(block_.peak[row]));
    const Floats shrink = scoring_.weight(splat(block_.peak[row]), peak);
    block_.peak[row] = GetLane(peak);
    store(load(totals_ + row * kLanes) * shrink, totals_ + row * kLanes);
    for (int dim = 0; dim < problem_.head_dim_v; dim += kLanes) {
      store(load(sums_.row(row) + dim) * shrink, sums_.row(row) + dim);
    }
  }

  // The scores of a row's vector of keys from `key` on.
  HWY_INLINE Floats score(int row, int key, const float* products) const {
    const Floats product = sum_each(products + key * kLanes);
    const Floats bias = load(bias_.row(row) + key);
    const Floats score = scoring_.caps() ? scoring_.capped(scoring_.squash(product), bias)
                                         : scoring_.linear(product, bias);
    const Ints keys = Iota(kInts, 0) + Set(kInts, first_key_ + key);
    const auto seen = AndNot(keys < Set(kInts, block_.begin[row]),
                             keys < Set(kInts, std::min(block_.end[row], first_key_ + count_)));
    return IfThenElse(RebindMask(kFloats, seen), score, splat(kHidden));
  }

  // Fills rows of weights_, with keys across the lanes.
  template <int kUsed, bool kIsPlain>
  HWY_NOINLINE void weigh(int first_row) const {
    constexpr int kVectors = kKeys / kLanes;
    const Scoring scoring = scoring_;
    const Matrix products = products_, to = weights_.at(first_row, 0);
    const float* const peaks = block_.peak + first_row;
    float* const totals = totals_ + first_row * kLanes;
    Floats weights[kUsed * kVectors], high[kUsed];
    bool outgrows = false;
    SDPA_UNROLL for (int i = 0; i < kUsed; ++i) {
      high[i] = splat(kLowest);
      SDPA_UNROLL for (int j = 0; j < kVectors; ++j) {
        Floats& weight = weights[i * kVectors + j];
        weight = kIsPlain ? sum_each(products.row(i) + j * kLanes * kLanes)
                          : score(first_row + i, j * kLanes, products.row(i));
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
    for (int i = 0; problem_.dropout > 0 && i < kUsed; ++i) drop(first_row + i);
  }

  HWY_NOINLINE void drop(int row) const {
    Dropper dropper(problem_.dropout, Set(kBits, block_.dropout_offset[row]),
                    Set(kBits, block_.dropout_twist[row]), Iota(kBits, first_key_));
    for (float* at = weights_.row(row); at < weights_.row(row) + count_; at += kLanes) {
      store(IfThenZeroElse(dropper.next_dropped(kLanes), load(at)), at);
    }
  }

  template <class T, int kUsed, int kVectors, class Part>
  HWY_INLINE void add_values(int row, int first, Part part) const {
    Floats sums[kUsed][kVectors];
    SDPA_UNROLL for (auto& of_row : sums) {
      SDPA_UNROLL for (Floats& sum : of_row) sum = Zero(kFloats);
    }
    const T* in_order = values_.ahead<T>(0) + first * kKeys;
    for (int key = 0; key < count_; ++key, in_order += kVectors * kLanes) {
      const T* ahead = values_.dense() ? in_order : values_.ahead<T>(key) + first;
      Floats values[kVectors];
      SDPA_UNROLL for (int j = 0; j < kVectors; ++j) {
        if (j * kLanes * sizeof(T) % 64 == 0) CacheReader::prefetch(ahead + j * kLanes);
        values[j] = load_floats(values_.row<T>(key) + first + j * kLanes, part);
        if (kUsed > 1) keep_in_register(values[j]);
      }
      SDPA_UNROLL for (int i = 0; i < kUsed; ++i) {
        const Floats weight = splat(weights_.row(row + i)[key]);
        SDPA_UNROLL for (int j = 0; j < kVectors; ++j) {
          sums[i][j] = MulAdd(weight, values[j], sums[i][j]);
        }
      }
    }
    const Matrix to = sums_.at(row, first);
    SDPA_UNROLL for (int i = 0; i < kUsed; ++i) {
      SDPA_UNROLL for (int j = 0; j < kVectors; ++j) {
        store(load(to.row(i) + j * kLanes) + sums[i][j], to.row(i) + j * kLanes);
      }
    }
  }

  const Job& job_;
  const Problem& problem_;
  Block& block_;
  const Scoring scoring_;
  const int capacity_;
  const Matrix queries_, sums_, products_, weights_, bias_;
  float* totals_;  // a vector for each row
  CacheReader keys_, values_;

  int first_key_ = 0, count_ = 0;
  bool is_plain_ = false;  // every row sees all of the tile, and nothing is added to its scores
};

SDPA_END_PATH
