// One tile of scores, shared by both passes: [key][row], for a tile of keys and a panel of rows.
//
// A query row is a lane, and a vector of rows is a "column" of the tile. So the softmax needs no
// step across lanes, K is broadcast as it lies, and neither dims nor keys waste lanes.
#pragma once

#include "kernels/cpu/flash/simd/alibi.h"
#include "kernels/cpu/flash/simd/dequantiser.h"
#include "kernels/cpu/flash/simd/row_mask.h"

SDPA_BEGIN_PATH

// A rectangle of the tile that holds visible scores. The diagonal is followed in such steps.
struct Stair {
  int key, keys;     // from the tile's first key
  int row, vectors;  // from the panel's first row
};

class ScoreTile {
  // Lists the tile's rows of K, V or their scales.
  auto locator() const {
    return [this](const Tensor& tensor, void** to) {
      return block_.locate_cache(tensor, first_key_, count_, round_up(count_, kKeyStep), to);
    };
  }

 public:
  ScoreTile(const Job& job, Arena& arena, const Block& block)
      : problem_(job.problem),
        block_(block),
        scoring_(problem_),
        tile_keys_(job.tiling.tile_keys),
        capacity_(job.tiling.most_keys()),
        mask_is_per_key_(problem_.mask && !mask_is_per_row(problem_)),
        row_mask_(job, arena, block),
        alibi_(job, arena, block),
        addresses_(arena.take<void*>(capacity_)),
        key_bias_(arena.take(capacity_ + kPadding)),
        keys_(take_matrix(arena, capacity_, depth_of(problem_.head_dim))),
        scores_(take_tile(arena)),
        dequantiser_(problem_, arena, capacity_) {}

  Matrix take_tile(Arena& arena) const { return {arena.take(capacity_ * kPanelRows), kPanelRows}; }

  // Calls on_tile() once for each tile of `keys` in which the block sees anything, and then
  // on_panel(row) for each panel that does, when its products of Q and K are in scores().
  // `next` is the task that this thread does afterwards, if that is known.
  template <class OnTile, class OnPanel>
  void for_each(KeyRange keys, const Panels& queries, const Task* next, const OnTile& on_tile,
                const OnPanel& on_panel) {
    keys = row_mask_.start_block(keys);
    for (KeyRange tile = first_tile(keys), later; tile.begin < tile.end; tile = later) {
      later = first_tile({tile.end, keys.end});
      if (!open(tile)) continue;
      if (alibi_.in_use()) alibi_.open(first_key_, count_);
      Left keys_in_use{};
      const KeyRange rows = rows_in_band();
      for (row_ = rows.begin; row_ < rows.end; row_ += kPanelRows) {
        if (!plan_panel()) continue;
        if (keys_in_use.words == nullptr) {
          keys_in_use = by_dims(problem_.k, keys_);
          on_tile();
        }
        look_ahead(rows, later, next);
        multiply_into(scores_, keys_in_use, queries, problem_.head_dim, plan_epilogue());
        if (dequantiser_.leaves_scales()) scale_products();
        on_panel(row_);
      }
    }
  }

  // tile[key][row] = keys[key] . rows[row], on the stairs.
  void multiply_into(Matrix tile, Left keys, const Panels& rows, int dim,
                     const Epilogue& epilogue = {}) {
    for (const Stair& stair : stairs()) {
      multiply(keys.from_row(stair.key), rows.from(row_ + stair.row), tile.at(stair.key, stair.row),
               {stair.keys, stair.vectors, depth_of(dim)},
               epilogue.at(stair.key * kPanelRows, stair.row), lookahead_);
    }
  }

  // sums[dim][row] += values[dim][key] * words[key][row], on the stairs.
  void accumulate(const Panels& sums, Left values, Matrix words, int dim) {
    for (const Stair& stair : stairs()) {
      multiply(values.from_depth(stair.key / kPerWord), words.at(stair.key / kPerWord, stair.row),
               sums.from(row_ + stair.row), {dim, stair.vectors, stair.keys / kPerWord},
               {.adds = true}, lookahead_);
    }
  }

  // Turns a column's products into scores. Under a soft cap, `slopes` gets its derivative. Returns
  // whether the column's bound is known to be its maximum.
  bool score(int column, float* slopes = nullptr) {
    const int lane = column * kLanes;
    bool is_tight = bounded_;
    if (row_bias_ != nullptr) {
      const float* per_row = row_bias_ + lane;
      if (!biased_)
        rewrite(column, slopes, [=](int key) { return load(per_row + key * kPanelRows); });
    } else if (has_key_bias_ || scoring_.rewrites()) {
      const float* per_key = key_bias_ + trimmed_;
      rewrite(column, slopes, [=](int key) { return splat(per_key[key]); });
      is_tight = false;
    }
    if (hide_outside_band(column)) is_tight = false;
    if (!alibi_.in_use()) return is_tight;
    store(alibi_.add(scores_.words + lane, row_ + lane, column_keys_[column], scoring_),
          bounds_ + lane);
    return true;
  }

  // The tile of K or V as the left operand (key, word). It is packed only where it must be.
  Left by_dims(const Tensor& cache, Matrix space) const {
    if (lies_as_words(cache)) return in_place(cache).as_left();
    if (dequantiser_.in_use()) {
      dequantiser_.rows(block_, cache, locator(), space);
    } else {
      pack_rows(locate(cache), space);
    }
    return space.as_left();
  }

  // The same as (dim, word). In place, a column of long rows would crowd a few sets of the cache.
  Left by_keys(const Tensor& cache, const DimsByKeys& space) const {
    const bool cheap = block_.count <= kPanelRows || cache.shape[3] <= 64;
    if (kPerWord == 1 && cheap && lies_as_words(cache)) return in_place(cache).transposed();
    if (!dequantiser_.in_use()) return space.pack(locate(cache));
    const RowList rows = dequantiser_.rows(block_, cache, locator());
    return kPerWord == 1 ? dequantiser_.space().transposed() : space.pack(rows);
  }

  // No score of the column is greater. Unlike their maximum, it may count hidden keys too.
  Floats bound(int column) const { return load(bounds_ + column * kLanes); }

  const Dequantiser& dequantiser() const { return dequantiser_; }
  Lookahead& lookahead() { return lookahead_; }
  const Scoring& scoring() const { return scoring_; }
  Matrix scores() const { return scores_; }
  int first_key() const { return first_key_; }
  int columns() const { return columns_; }
  KeyRange keys_of(int column) const { return column_keys_[column]; }
  std::span<const Stair> stairs() const { return {stairs_, stair_count_}; }

 private:
  // Lower steps would spend more on loading and storing sums than they save.
  static constexpr int kStairKeys = std::max(16, kKeyStep);

  // The last tile takes in a few more keys, which would not be worth a pass over the sums.
  int tile_end(KeyRange rest) const {
    return rest.end - rest.begin <= capacity_ ? rest.end : rest.begin + tile_keys_;
  }

  // A tile lies in the prefix or after it. There, the keys before the block's band are passed over.
  KeyRange first_tile(KeyRange rest) const {
    if (rest.begin < block_.prefix) {
      rest.end = std::min(rest.end, block_.prefix);
    } else {
      rest.begin = std::max(rest.begin, block_.begin[0]);
    }
    return {rest.begin, tile_end(rest)};
  }

  RowList locate(const Tensor& cache) const { return locator()(cache, addresses_); }

  HWY_NOINLINE void scale_products() const {
    const float* const scales = dequantiser_.key_scales();
    for (const Stair& stair : stairs()) {
      for (int key = stair.key; key < stair.key + stair.keys; ++key) {
        const Floats scale = splat(scales[key]);
        float* const first = scores_.row(key) + stair.row;
        for (float* at = first; at < first + stair.vectors * kLanes; at += kLanes)
          store(load(at) * scale, at);
      }
    }
  }

  bool lies_as_words(const Tensor& cache) const {
    const auto dim = static_cast<int>(cache.shape[3]);
    return size_of(cache.dtype) * kPerWord == sizeof(float) && problem_.page_size == 0 &&
           !block_.has_choice() && cache.stride[2] == depth_of(dim) * kPerWord &&
           cache.stride[2] == dim && cache.stride[1] % kPerWord == 0 &&
           cache.stride[0] % kPerWord == 0 && count_ % kKeyStep == 0;
  }

  Matrix in_place(const Tensor& cache) const {
    const std::int64_t offset = cache.offset(block_.task.b, block_.task.kv_head, first_key_);
    return {static_cast<float*>(cache.data) + offset / kPerWord, cache.stride[2] / kPerWord};
  }

  // Starts on these keys, less those at either end that a per-key mask hides.
  bool open(KeyRange keys) {
    first_key_ = keys.begin;
    count_ = keys.end - keys.begin;
    is_in_prefix_ = first_key_ < block_.prefix;
    if (!mask_is_per_key_) {
      if (scoring_.rewrites()) std::fill_n(key_bias_, capacity_, 0.0F);
      return true;
    }
    block_.load_bias(0, first_key_, count_, key_bias_);
    while (count_ > 0 && key_bias_[count_ - 1] == kHidden) --count_;
    for (trimmed_ = 0; count_ > 0 && key_bias_[trimmed_] == kHidden; --count_) ++trimmed_;
    first_key_ += trimmed_;
    const float* bias = key_bias_ + trimmed_;
    has_key_bias_ = std::count(bias, bias + count_, 0.0F) < count_;
    return count_ > 0;
  }

  // The block's rows, in whole panels, that the band leaves any of the tile's keys to.
  KeyRange rows_in_band() const {
    const bool all_see_it = is_in_prefix_ || (block_.end[0] > first_key_ &&
                                              block_.begin[block_.count - 1] < first_key_ + count_);
    if (all_see_it) return widen({0, block_.count}, kPanelRows);
    const int* first = std::upper_bound(block_.end, block_.end + block_.count, first_key_);
    const int* past =
        std::lower_bound(block_.begin, block_.begin + block_.count, first_key_ + count_);
    return widen({static_cast<int>(first - block_.end), static_cast<int>(past - block_.begin)},
                 kPanelRows);
  }

  // Lists the next panel's mask, and this panel's share of the next tile's keys and values. A panel
  // that has no tile left adds its output, and as many queries of the next task.
  void look_ahead(KeyRange rows, KeyRange later, const Task* next) {
    lookahead_.restart();
    if (row_mask_.in_use()) {
      const bool wraps = row_ + kPanelRows == rows.end;
      row_mask_.list(lookahead_, wraps ? rows.begin : row_ + kPanelRows,
                     wraps ? later : KeyRange{first_key_, first_key_ + count_});
    }
    const Task* task = &block_.task;
    const int panel_end = std::max(block_.end[row_ + columns_ * kLanes - 1], block_.prefix);
    if (std::min(later.end, panel_end) <= later.begin) {
      lookahead_.add_rows(problem_.out, *task, block_.group, row_, kPanelRows,
                          {0, problem_.head_dim_v});
      if (next != nullptr) {
        lookahead_.add_rows(problem_.q, *next, block_.group, row_, kPanelRows,
                            {0, problem_.head_dim});
      }
    }
    if (later.begin >= later.end) {
      if (next == nullptr || next->keys.begin >= next->keys.end) return;
      task = next;
      later = {next->keys.begin, tile_end(next->keys)};
    }
    const auto key_at = [&](int row) {
      return later.begin + (later.end - later.begin) * (row - rows.begin) / (rows.end - rows.begin);
    };
    const KeyRange share{key_at(row_), key_at(row_ + kPanelRows)};
    if (block_.has_choice()) return lookahead_.add_chosen(problem_, *task, share);
    lookahead_.add_cache(problem_, *task, share);
  }

  // Those of `limits` that the band leaves to any of `rows` rows from `row` on.
  KeyRange seen_by(int row, int rows, KeyRange limits) const {
    if (is_in_prefix_) return limits;
    return {std::max(block_.begin[row] - first_key_, limits.begin),
            std::min(block_.end[row + rows - 1] - first_key_, limits.end)};
  }

  static KeyRange widen(KeyRange keys, int step) {
    return {keys.begin / step * step, round_up(keys.end, step)};
  }

  Epilogue plan_epilogue() {
    const bool has_scores = kEpilogueScores && !dequantiser_.leaves_scales();
    biased_ = has_scores && row_bias_ != nullptr && !scoring_.caps();
    bounded_ = has_scores && (biased_ || !scoring_.rewrites()) && !alibi_.in_use();
    for (int row = 0; row < kPanelRows; row += kLanes)
      store(splat(bounded_ ? kLowest : -kHidden), bounds_ + row);
    return {.bias = biased_ ? row_bias_ : nullptr,
            .gain = scoring_.gain(),
            .high = bounded_ ? bounds_ : nullptr};
  }

  bool plan_panel() {
    const int rows = std::min(kPanelRows, block_.padded_count - row_);
    columns_ = rows / kLanes;
    KeyRange keys = seen_by(row_, rows, {0, count_});
    if (keys.begin >= keys.end) return false;
    keys = widen(keys, kKeyStep);
    if (row_mask_.in_use()) {
      const Bias bias = row_mask_.load(row_, first_key_, {keys.begin, std::min(keys.end, count_)});
      if (bias.keys.begin >= bias.keys.end) return false;
      keys = widen(bias.keys, kKeyStep);
      row_bias_ = bias.values;
    }
    for (int column = 0; column < columns_; ++column) {
      const int row = row_ + column * kLanes / kRowStep * kRowStep;
      const KeyRange seen = seen_by(row, kRowStep, keys);
      const KeyRange wide = widen({seen.begin, std::max(seen.end, 0)}, kStairKeys);
      const int begin = std::clamp(wide.begin, keys.begin, keys.end);
      column_keys_[column] = {begin, std::clamp(wide.end, begin, keys.end)};
    }
    build_stairs();
    return true;
  }

  // Both ends of the columns' keys grow with the column, so those that see a key are neighbours.
  void build_stairs() {
    stair_count_ = 0;
    for (int key = column_keys_[0].begin, first = 0, past = 0;;) {
      while (first < columns_ && column_keys_[first].end <= key) ++first;
      while (past < columns_ && column_keys_[past].begin <= key) ++past;
      if (first == columns_) return;
      int next = column_keys_[first].end;
      if (past < columns_) next = std::min(next, column_keys_[past].begin);
      if (first < past) stairs_[stair_count_++] = {key, next - key, first * kLanes, past - first};
      key = next;
    }
  }

  template <class BiasOf>
  void rewrite(int column, float* slopes, const BiasOf& bias) const {
    const Scoring scoring = scoring_;
    const KeyRange keys = column_keys_[column];
    float* scores = scores_.words + column * kLanes;
    if (!scoring.caps()) {
      SDPA_UNROLL_4 for (int key = keys.begin; key < keys.end; ++key) {
        float* at = scores + key * kPanelRows;
        store(scoring.linear(load(at), bias(key)), at);
      }
      return;
    }
    for (int key = keys.begin; key < keys.end; ++key) {
      const Floats squashed = scoring.squash(load(scores + key * kPanelRows));
      store(scoring.capped(squashed, bias(key)), scores + key * kPanelRows);
      if (slopes == nullptr) continue;
      store(NegMulAdd(squashed, squashed, splat(1)), slopes + key * kPanelRows + column * kLanes);
    }
  }

  // Visits only the keys that some row of the column does not see, padding included. Returns
  // whether there are any.
  bool hide_outside_band(int column) const {
    const int row = row_ + column * kLanes;
    const KeyRange keys = column_keys_[column];
    float* scores = scores_.words + column * kLanes;
    if (is_in_prefix_) {
      for (int key = count_; key < keys.end; ++key)
        store(splat(kHidden), scores + key * kPanelRows);
      return count_ < keys.end;
    }
    const int lead = std::min(keys.end, block_.begin[row + kLanes - 1] - first_key_);
    const int tail = std::max(keys.begin, std::min(block_.end[row] - first_key_, count_));
    const Ints begin = LoadU(kInts, block_.begin + row) - Set(kInts, first_key_);
    const Ints end =
        Min(LoadU(kInts, block_.end + row) - Set(kInts, first_key_), Set(kInts, count_));
    for (int key = keys.begin; key < lead; ++key) {
      float* at = scores + key * kPanelRows;
      store(IfThenElse(RebindMask(kFloats, Set(kInts, key) < begin), splat(kHidden), load(at)), at);
    }
    for (int key = tail; key < keys.end; ++key) {
      float* at = scores + key * kPanelRows;
      store(IfThenElse(RebindMask(kFloats, Set(kInts, key) < end), load(at), splat(kHidden)), at);
    }
    return keys.begin < lead || tail < keys.end;
  }

  const Problem& problem_;
  const Block& block_;
  const Scoring scoring_;
  const int tile_keys_, capacity_;
  const bool mask_is_per_key_;
  const RowMask row_mask_;
  TileAlibi alibi_;
  void** addresses_;
  float* key_bias_;
  const Matrix keys_, scores_;
  const Dequantiser dequantiser_;

  Lookahead lookahead_;

  // The tile.
  int first_key_ = 0, count_ = 0, trimmed_ = 0;
  bool has_key_bias_ = false, is_in_prefix_ = false;

  // The panel.
  int row_ = 0, columns_ = 0;
  const float* row_bias_ = nullptr;
  bool biased_ = false;   // whether the products have added it already
  bool bounded_ = false;  // whether they have raised the bounds
  HWY_ALIGN float bounds_[kPanelRows];
  KeyRange column_keys_[kPanelVectors];
  Stair stairs_[2 * kPanelVectors] = {};
  std::size_t stair_count_ = 0;
};

SDPA_END_PATH
