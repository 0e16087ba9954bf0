// A mask that differs from row to row, as what it adds to a tile of scores: [key][row].
//
// Transposing it costs a quarter as much as the products do. So where several heads or batch
// entries share a mask, each call begins by making one transposed copy for them all. Without
// a copy, the survey says which tiles need transposing at all.
#pragma once

#include "kernels/cpu/flash/mask_survey.h"
#include "kernels/cpu/flash/simd/block.h"

SDPA_BEGIN_PATH

struct Bias {
  KeyRange keys;                  // as asked for, less the hidden runs at either end
  const float* values = nullptr;  // from the tile's first key; null where all are zero
};

class RowMask {
 public:
  RowMask(const Job& job, Arena& arena, const Block& block)
      : job_(job),
        mask_(job.problem.mask),
        block_(block),
        in_use_(mask_is_per_row(job.problem)),
        rows_(arena.take<void*>(in_use_ ? job.tiling.block_rows : 0)),
        own_(arena.take(in_use_ ? (job.tiling.most_keys() + kLanes) * kPanelRows : 0)),
        own_marks_(arena.take<Marks>(job.tiling.most_keys() / kLanes + 1)) {}

  bool in_use() const { return in_use_; }

  // Returns `keys`, less those at either end that the survey has found hidden from the whole block.
  KeyRange start_block(KeyRange keys) const {
    if (!in_use_ || job_.mask_copy != nullptr) return keys;
    block_.locate(mask_, block_.padded_count, rows_);
    if (job_.mask_survey == nullptr || keys.begin >= keys.end) return keys;
    return job_.mask_survey
        ->look(block_.task, block_.position[0], block_.position[block_.count - 1], keys)
        .keys;
  }

  // Fills in the copy for a block of one panel.
  void copy_block() const {
    block_.locate(mask_, block_.padded_count, rows_);
    const KeyRange keys = block_.keys();
    const int first = keys.begin / kLanes * kLanes;
    float* panel = copy_of(0);
    transpose_keys(0, {first, keys.end}, panel + std::int64_t{first} * kPanelRows,
                   marks_of(panel) + first / kLanes);
  }

  // For the panel from `row` on. `keys` count from `first_key`, and are not empty.
  Bias load(int row, int first_key, KeyRange keys) const {
    const KeyRange wanted{first_key + keys.begin, first_key + keys.end};
    if (job_.mask_copy == nullptr) {
      const MaskSurvey::Area area = look(row, wanted);
      if (area.keys.begin >= area.keys.end) return {};
      keys = {area.keys.begin - first_key, area.keys.end - first_key};
      if (area.is_clear) return {keys};
      transpose_keys(row, area.keys, own_ + keys.begin * kPanelRows, own_marks_);
      return summarise(keys, keys.begin, own_marks_, own_);
    }
    float* panel = copy_of(row);
    return summarise(keys, keys.begin - wanted.begin % kLanes,
                     marks_of(panel) + wanted.begin / kLanes,
                     panel + std::int64_t{first_key} * kPanelRows);
  }

  void list(Lookahead& lookahead, int row, KeyRange keys) const {
    if (keys.begin >= keys.end || block_.has_choice()) return;
    if (job_.mask_copy == nullptr) {
      const MaskSurvey::Area area = look(row, keys);
      if (area.keys.begin >= area.keys.end || area.is_clear) return;
      return lookahead.add_rows(mask_, block_.task, block_.group, row, kPanelRows, area.keys);
    }
    float* panel = copy_of(row);
    const int first = keys.begin / kLanes;
    const Bias bias = summarise(keys, first * kLanes, marks_of(panel) + first, panel);
    if (bias.values == nullptr) return;
    lookahead.add_bytes(panel + std::int64_t{bias.keys.begin} * kPanelRows,
                        (bias.keys.end - bias.keys.begin) * kPanelRows * sizeof(float));
  }

 private:
  // What a panel has in a run of kLanes keys.
  struct Marks {
    bool visible, nonzero;
  };

  // The kernels widen keys to whole words, and the bias must be there for all that they take.
  MaskSurvey::Area look(int row, KeyRange keys) const {
    if (job_.mask_survey == nullptr) return {keys};
    const int last = std::min(row + kPanelRows, block_.count) - 1;
    MaskSurvey::Area area =
        job_.mask_survey->look(block_.task, block_.position[row], block_.position[last], keys);
    if (area.keys.begin >= area.keys.end) return area;
    const KeyRange wide = widened(area.keys, keys);
    area.is_clear = area.is_clear && wide.begin == area.keys.begin && wide.end == area.keys.end;
    return {wide, area.is_clear};
  }

  // To whole steps from the first key of `limits`, or to its end.
  static KeyRange widened(KeyRange keys, KeyRange limits) {
    return {keys.begin - (keys.begin - limits.begin) % kKeyStep,
            std::min(limits.begin + round_up(keys.end - limits.begin, kKeyStep), limits.end)};
  }

  float* copy_of(int row) const {
    const MaskCopy copy(job_.problem, kPanelRows);
    return job_.mask_copy + copy.offset(block_.task, row);
  }
  Marks* marks_of(float* panel) const {
    return reinterpret_cast<Marks*>(panel + MaskCopy::keys(job_.problem) * kPanelRows);
  }

  // The run of marks[0] starts at `key`.
  static Bias summarise(KeyRange keys, int key, const Marks* marks, const float* values) {
    KeyRange visible{keys.end, keys.begin};
    bool nonzero = false;
    for (; key < keys.end; key += kLanes, ++marks) {
      nonzero = nonzero || marks->nonzero;
      if (marks->visible) visible = {std::min(visible.begin, key), key + kLanes};
    }
    if (visible.begin >= visible.end) return {};
    return {{std::max(visible.begin, keys.begin), std::min(visible.end, keys.end)},
            nonzero ? values : nullptr};
  }

  template <class Source>
  HWY_INLINE void transpose_from(const Source& source, int first_row, KeyRange keys, float* to,
                                 Marks* marks) const {
    const int rows = std::min(kPanelRows, block_.padded_count - first_row);
    for_each_chunk(keys.end - keys.begin, kLanes, [&](int offset, auto part) SDPA_INLINE_LAMBDA {
      Floats visible = Zero(kFloats), nonzero = Zero(kFloats);
      for (int row = 0; row < rows; row += kLanes) {
        float* square = to + std::int64_t{offset} * kPanelRows + row;
        transpose(
            [&](int i) SDPA_INLINE_LAMBDA {
              return source(first_row + row + i, keys.begin + offset, part);
            },
            [&](int i, Floats bias) SDPA_INLINE_LAMBDA {
              visible = Or(visible, Xor(bias, splat(kHidden)));
              nonzero = Or(nonzero, bias);
              store(bias, square + i * kPanelRows);
            });
      }
      *marks++ = {any_bit(visible), any_bit(nonzero)};
    });
  }

  HWY_NOINLINE void transpose_keys(int first_row, KeyRange keys, float* to, Marks* marks) const {
    const auto from_rows = [&]<class T>(T) {
      transpose_from(
          [rows = rows_](int row, int key, auto part) SDPA_INLINE_LAMBDA {
            return load_floats(static_cast<const T*>(rows[row]) + key, part);
          },
          first_row, keys, to, marks);
    };
    if (mask_.stride[3] != 1 || block_.has_choice()) {
      transpose_from([&](int row, int key, auto) { return load_strided(row, key, keys.end); },
                     first_row, keys, to, marks);
    } else if (mask_.dtype == DType::boolean) {
      from_rows(std::uint8_t{});
    } else {
      with_float_type(mask_.dtype, from_rows);
    }
  }

  HWY_NOINLINE Floats load_strided(int row, int key, int end) const {
    float lanes[kLanes] = {};
    block_.load_bias(row, key, std::min(kLanes, end - key), lanes);
    return LoadU(kFloats, lanes);
  }

  const Job& job_;
  const Tensor& mask_;
  const Block& block_;
  const bool in_use_;
  void** const rows_;
  float* const own_;
  Marks* const own_marks_;
};

// The step before either pass, where there is a copy.
class MaskCopier {
 public:
  MaskCopier(const Job& job, Arena& arena)
      : block_(job, arena, kPanelRows), mask_(job, arena, block_) {}

  void run(std::span<const Task> panels) {
    for (const Task& panel : panels) {
      block_.assign(panel);
      mask_.copy_block();
    }
  }

 private:
  Block block_;
  RowMask mask_;
};

SDPA_END_PATH
