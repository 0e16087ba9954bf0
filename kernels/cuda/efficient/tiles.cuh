// Tiles in shared memory, and the pipeline that fills them.
#pragma once

#include "kernels/cuda/common/dropout.cuh"
#include "kernels/cuda/common/ptx/async_copy.cuh"
#include "kernels/cuda/common/ptx/shared.cuh"
#include "kernels/cuda/efficient/geometry.h"

namespace sdpa::kernels::cuda::efficient {

struct Tile {
  std::uint32_t address;
  int pitch;

  SDPA_DEVICE std::uint32_t row(int index) const { return address + index * pitch; }
  SDPA_DEVICE Tile from_row(int index) const { return {row(index), pitch}; }
  SDPA_DEVICE Tile from_byte(int offset) const { return {address + offset, pitch}; }
  SDPA_DEVICE std::uint32_t spare(int index) const { return row(index + 1) - kRowSpare; }
};

// Rows of both shapes, one tile after the other: K and V, or Q and the output's gradient.
struct TilePair {
  Tile scored, valued;

  // `shapes` is a Geometry or a CacheLayout.
  template <class Shapes>
  SDPA_DEVICE TilePair(const Shapes& shapes, std::uint32_t address, int rows)
      : scored{address, shapes.key_shape.pitch()},
        valued{scored.row(rows), shapes.value_shape.pitch()} {}
};

// What masks and dropout need of a query. It lives in the spare bytes of the query's row, which
// leaves the registers to the accumulators.
struct alignas(16) QueryTag {
  DropoutRow dropout;
  std::int64_t mask_offset = 0;

  SDPA_DEVICE static QueryTag of(const Problem& p, const Dropout& dropout, int batch, Query query) {
    return {dropout.row(batch, query.head, query.row), p.mask.offset(batch, query.head, query.row)};
  }
};

inline constexpr int kRowThreads = 8;  // that load a row together
inline constexpr int kLineBytes = 16 * kRowThreads;

// Every `step`th of a tile's rows from `first` up to `end`.
struct Run {
  int first, end, step;
};

SDPA_DEVICE Run all_own_rows(int rows) {
  return {static_cast<int>(threadIdx.x / kRowThreads), rows,
          static_cast<int>(blockDim.x / kRowThreads)};
}

// Calls `body(run)` for the runs of a tile's rows that this thread helps to load. A run's
// addresses are worked out once and then only step, so runs are as long as keeps every thread busy:
// a power of two, up to `longest`.
template <class Body>
SDPA_DEVICE void for_own_runs(int rows, int longest, const Body& body) {
  const Run all = all_own_rows(rows);
  int count = longest;
#pragma unroll 1
  while (count > 1 && count * all.step > rows) count /= 2;
#pragma unroll 1
  for (int first = all.first * count; first < rows; first += all.step * count) {
    body(Run{first, first + count, 1});
  }
}

// A row that cp.async cannot take, of which `columns` are real.
template <class T>
SDPA_DEVICE void load_elements(std::uint32_t to, const T* from, int columns, int padded_dim) {
  constexpr int kInFlight = kColumnChunk / kRowThreads;
#pragma unroll 1
  for (int first = static_cast<int>(threadIdx.x % kRowThreads); first < padded_dim;
       first += kColumnChunk) {
    T loaded[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      loaded[i] = first + i * kRowThreads < columns ? from[first + i * kRowThreads] : T{};
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      shared_at<T>(to + (first + i * kRowThreads) * sizeof(T)) = loaded[i];
    }
  }
}

// Starts to copy a run of aligned rows, the first of which is at `from`, in a tensor whose rows are
// `stride` elements apart. Their padding, and the tile's rows from `present` on, become zeros.
template <class T>
SDPA_DEVICE void copy_run(const Tile& to, const Run& run, int present, const T* from,
                          std::int64_t stride, const RowShape& shape) {
  const int bytes = shape.dim * static_cast<int>(sizeof(T));
#pragma unroll 1
  for (int at = 16 * static_cast<int>(threadIdx.x % kRowThreads); at < shape.padded_bytes;
       at += 2 * kLineBytes) {
    const char* source = reinterpret_cast<const char*>(from) + at;
    const int next = at + kLineBytes;
#pragma unroll 1
    for (int row = run.first; row < run.end; row += run.step) {
      copy_async(to.row(row) + at, source, row < present && at < bytes);
      if (next < shape.padded_bytes) {
        copy_async(to.row(row) + next, source + kLineBytes, row < present && next < bytes);
      }
      source += run.step * stride * sizeof(T);
    }
  }
}

// The same, or one row that is not aligned.
template <class T>
SDPA_DEVICE void load_run(const Tile& to, const Run& run, int present, const T* from,
                          std::int64_t stride, const RowShape& shape) {
  if (shape.aligned) return copy_run(to, run, present, from, stride, shape);
  load_elements(to.row(run.first), from, run.first < present ? shape.dim : 0, shape.padded_dim);
}

// `rows` keys and values from `first` on, with zeros from `end` on. Where they are paged, `first`
// is a multiple of 16, so that no run crosses a page's end.
template <class T, class Shapes>
SDPA_DEVICE void load_keys(const Geometry& g, const Shapes& shapes, const TilePair& to, int batch,
                           int kv_head, int first, int rows, int end) {
  const Problem& p = g.p;
  if (shapes.aligned && p.page_size == 0) {
    const Run run = all_own_rows(rows);
    const auto copy = [&](const Tile& tile, const Tensor& from, const RowShape& shape) {
      copy_run(tile, run, end - first, from.row<const T>(batch, kv_head, first + run.first),
               from.stride[2], shape);
    };
    copy(to.scored, p.k, shapes.key_shape);
    copy(to.valued, p.v, shapes.value_shape);
    return;
  }
  for_own_runs(rows, shapes.longest_run, [&](const Run& run) {
    int page = batch;
    int key = min(first + run.first, end - 1);
    if (p.page_size > 0) {
      page = __ldg(p.page_table.row<const std::int32_t>(batch, 0, 0) + g.page.quotient(key));
      key = g.page.remainder(key);
    }
    load_run(to.scored, run, end - first, p.k.row<const T>(page, kv_head, key), p.k.stride[2],
             shapes.key_shape);
    load_run(to.valued, run, end - first, p.v.row<const T>(page, kv_head, key), p.v.stride[2],
             shapes.value_shape);
  });
}

// Runs `use(first, stage)` for each `step` of `range`, with `load(first, stage)` 1 or 2 steps ahead
// in a ring of 2 or 3 stages. Copies that were started before the call land before the first use.
// One barrier a step says both that a stage is full and that the one before it is free.
template <class Load, class Use>
SDPA_DEVICE void run_pipeline(const KeyRange& range, int step, int stages, const Load& load,
                              const Use& use) {
  const int lead = (stages - 1) * step;
  int filling = 0;
#pragma unroll 1
  for (int first = range.begin - lead; first < range.end; first += step) {
    const bool primed = first >= range.begin;
    if (primed) {
      stages == 2 ? await_copies<0>() : await_copies<1>();
      __syncthreads();
    }
    if (first + lead < range.end) load(first + lead, filling);
    commit_copies();
    filling = filling + 1 == stages ? 0 : filling + 1;
    if (primed) use(first, filling);
  }
  await_copies<0>();
}

}  // namespace sdpa::kernels::cuda::efficient
