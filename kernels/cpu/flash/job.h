// What passes between the schedule and the kernels of one instruction set.
//
// The query heads that share a key head are worked on together. So a "row" counts through one
// batch entry and key head: row = position * group + the head's place in its group.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "kernels/common/problem.h"

namespace sdpa::kernels::cpu {

// The types that the backend takes. Q may be e4m3 too, and then K and V are.
inline constexpr DTypeSet kDTypes{DType::fp32, DType::fp16, DType::bf16, DType::e4m3};
inline constexpr DTypeSet kKvDTypes{DType::int8, DType::int4, DType::e4m3, DType::e5m2};
inline constexpr DTypeSet kMaskDTypes{DType::boolean, DType::fp32, DType::fp16, DType::bf16};

template <class T>
constexpr T divide_up(T value, std::type_identity_t<T> unit) {
  return (value + unit - 1) / unit;
}

template <class T>
constexpr T round_up(T value, std::type_identity_t<T> unit) {
  return divide_up(value, unit) * unit;
}

// The longest step that any path takes through rows, keys or dims.
inline constexpr int kPadding = 32;

// The keys of a tile in a task of few rows. Its first key is a multiple, so that tiles follow
// pages.
inline constexpr int kDecodeKeys = 16;

constexpr std::int64_t padded(std::int64_t count) { return round_up(count, kPadding); }

inline constexpr int kScaleBlock = 32;  // the values that share a scale under block32

constexpr int values_per_element(DType dtype) { return dtype == DType::int4 ? 2 : 1; }

inline bool has_key_scales(const Problem& p) {
  return p.kv_scale == SDPA_KV_SCALE_TOKEN || p.kv_scale == SDPA_KV_SCALE_BLOCK32;
}

struct Task {
  int b = 0;
  int kv_head = 0;
  std::int64_t first_row = 0;
  std::int64_t rows = 0;
  KeyRange keys;  // under top-k, places in a query's list of keys
  // Where several tasks add to one result: this one's place in Job::partials. Otherwise negative.
  std::int64_t partial = -1;
  int kv_heads = 1;  // from kv_head on, up to Tiling::heads_together. Their partials follow in turn
};

// The first to the last key that any of the queries from `first` to `last` sees.
inline KeyRange hull_of(const Band& band, int first, int last) {
  const int prefix = band.prefix_end();
  return {prefix > 0 ? 0 : band.keys(first).begin, std::max(band.keys(last).end, prefix)};
}

// How many keys they see. Those between the prefix and the band do not count.
inline int count_seen(const Band& band, int first, int last) {
  const int prefix = band.prefix_end();
  return prefix + std::max(0, band.keys(last).end - std::max(band.keys(first).begin, prefix));
}

// The rows of a key head that can walk through their keys together. Under top-k, each query has
// keys of its own.
inline std::int64_t rows_together(const Problem& p) {
  return std::int64_t{p.topk > 0 ? 1 : p.seq_q} * p.group();
}

// The floats that a task keeps in Job::partials.
inline std::int64_t forward_partial_size(const Problem& p, std::int64_t rows) {
  return padded(rows) * (padded(p.head_dim_v) + 2);
}
inline std::int64_t backward_partial_size(const Problem& p) {
  return (p.seq_kv + kPadding) * (padded(p.head_dim) + padded(p.head_dim_v));
}

// Otherwise there is no mask, or it has one value per key for all the rows that walk together.
inline bool mask_is_per_row(const Problem& p) {
  return p.mask &&
         ((p.mask.stride[2] != 0 && p.topk == 0) || (p.mask.stride[1] != 0 && p.group() > 1));
}

// Whether the key heads of one key lie closer together than the keys of one head.
inline bool has_interleaved_heads(const Problem& p) {
  return p.kv_heads > 1 && (p.k.stride[1] < p.k.stride[2] || p.page_size == 1);
}

// The shape of Job::mask_copy, in floats. Each panel is [key][row], and then a mark for each few
// keys.
struct MaskCopy {
  MaskCopy(const Problem& p, int rows_per_panel)
      : entries(p.mask.stride[0] != 0 ? p.batch : 1),
        kv_heads(p.mask.stride[1] != 0 ? p.kv_heads : 1),
        panel_rows(rows_per_panel),
        panels(divide_up(std::int64_t{p.seq_q} * p.group(), panel_rows)),
        panel_size(keys(p) * (panel_rows + 1)) {}

  static std::int64_t keys(const Problem& p) { return padded(p.seq_kv) + kPadding; }

  std::int64_t offset(const Task& task, int row) const {
    const std::int64_t head =
        (entries > 1 ? std::int64_t{task.b} * kv_heads : 0) + (kv_heads > 1 ? task.kv_head : 0);
    return (head * panels + (task.first_row + row) / panel_rows) * panel_size;
  }

  int entries, kv_heads, panel_rows;
  std::int64_t panels, panel_size;
};

struct Tiling {
  int panel_rows = 0;  // the rows of one tile of scores
  int block_rows = 0;  // the rows that share one packing of K and V: whole panels
  int tile_keys = 0;   // the keys of one tile of scores: a multiple of kPadding
  int few_rows = 0;    // a task of at most this many rows streams K and V without packing them
  int streams = 1;     // which such a task follows through each of them: a factor of kDecodeKeys
  int heads_together = 1;    // the key heads that such a task reads side by side
  bool whole_heads = false;  // whether some task of the backward pass has a key head to itself
  // Where top-k is taken by key: the keys of a cell, and the queries of a task. Otherwise 0.
  int cell_keys = 0, stretch = 0;

  int most_keys() const { return tile_keys + kPadding; }  // of a task's last tile
};

// What the backward pass needs to form a row's probabilities again. A log-sum-exp alone would lose
// `factor` to rounding where the scores are huge, as under a mask of the lowest finite value.
struct RowStatistics {
  float peak = 0;
  float factor = 0;
};

class Choosers;
class MaskSurvey;

// Those of AVX-512 that speed up a quantised cache, and that not all of its processors have.
struct Extensions {
  bool vnni = false;
  bool vbmi = false;
};

struct Job {
  Problem problem;
  Tiling tiling;
  Extensions extensions;
  std::uint64_t seed = 0;
  float* partials = nullptr;
  float* mask_copy = nullptr;               // null where each task transposes the mask for itself
  RowStatistics* statistics = nullptr;      // [batch, heads, seq_q], where a backward pass follows
  const MaskSurvey* mask_survey = nullptr;  // where Schedule::surveys_mask
  const Choosers* choosers = nullptr;       // where Tiling::cell_keys is set
};

// Whether every task of the forward pass goes to the kernel for few rows.
inline bool only_decodes(const Job& job) {
  return job.tiling.cell_keys == 0 && rows_together(job.problem) <= job.tiling.few_rows;
}

// `scratch` is the calling thread's own, aligned to a cache line. It starts as zeros, unless the
// pass only decodes.
using Kernel = void (*)(const Job& job, std::span<const Task> tasks, float* scratch);

struct Pass {
  int lanes = 0;
  int panel_rows = 0;
  int most_tile_keys = 0;
  int most_streamed_rows = 0;  // of a key head, beyond which packing K and V always pays
  int patch_side = 1;          // products take keys and rows in multiples of it
  std::size_t (*scratch_size)(const Job& job) = nullptr;  // in floats
  Kernel copy_mask = nullptr;
  Kernel run = nullptr;
  Kernel merge = nullptr;  // given all the tasks that add to one result
};

}  // namespace sdpa::kernels::cpu
