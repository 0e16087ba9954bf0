// Tiles of 16-bit elements in shared memory, and their products.
//
// A tile is a run of slabs, each 64 columns of every row. A slab's rows are 128 bytes, whose
// 16-byte chunk c lies at c ^ (row % 8). TMA writes this layout, and wgmma reads it either way up.
#pragma once

#include "kernels/cuda/common/fragment.cuh"
#include "kernels/cuda/common/ptx/mma.cuh"
#include "kernels/cuda/common/ptx/shared.cuh"
#include "kernels/cuda/flash/ptx/tma.cuh"
#include "kernels/cuda/flash/ptx/wgmma.cuh"
#include "kernels/cuda/flash/shapes.h"

namespace sdpa::kernels::cuda::hopper {

inline constexpr int kRowBytes = 2 * kBoxColumns;
inline constexpr int kTerms = 16;  // in one wgmma

template <int Rows, int Columns>
struct Tile {
  static constexpr int kSlabs = Columns / kBoxColumns;
  static constexpr int kSlabBytes = Rows * kRowBytes;
  static constexpr int kBytes = kSlabs * kSlabBytes;
  static_assert(Rows % 8 == 0 && Columns % kBoxColumns == 0);

  std::uint32_t address;  // a multiple of kTileAlignment

  // The tile `index` places on in an array of them.
  SDPA_HOST_DEVICE Tile operator[](int index) const { return {address + index * kBytes}; }
  // `row` is a multiple of 8.
  SDPA_HOST_DEVICE Tile from_row(int row) const { return {address + row * kRowBytes}; }
  SDPA_HOST_DEVICE Tile<Rows, kBoxColumns> slab(int index) const {
    return {address + index * kSlabBytes};
  }

  // The wgmma operand whose terms are the 16 columns, or transposed the 16 rows, from 16 step on.
  SDPA_HOST_DEVICE std::uint64_t columns(int step) const {
    return descriptor(step / 4 * kSlabBytes + step % 4 * 2 * kTerms, 16);
  }
  SDPA_HOST_DEVICE std::uint64_t rows(int step) const {
    return descriptor(step * kTerms * kRowBytes, kSlabBytes);
  }

  // One thread calls these. `at.column` is 0.
  SDPA_DEVICE void load(const CUtensorMap& map, Corner at, std::uint32_t barrier) const {
    each_slab(at, [&](std::uint32_t to, Corner box) { load_box(to, map, box, barrier); });
  }
  SDPA_DEVICE void load_in_pair(const CUtensorMap& map, Corner at, std::uint32_t barrier) const {
    each_slab(at, [&](std::uint32_t to, Corner box) { multicast_box(to, map, box, barrier, 3); });
  }
  SDPA_DEVICE void prefetch(const CUtensorMap& map, Corner at) const {
    each_slab(at, [&](std::uint32_t, Corner box) { prefetch_box(map, box); });
  }
  SDPA_DEVICE void store(const CUtensorMap& map, Corner at) const {
    each_slab(at, [&](std::uint32_t from, Corner box) { store_box(map, box, from); });
  }

  // A warp zeroes the rows from `first` to before `end`, and puts that before any wgmma or TMA.
  SDPA_DEVICE void clear_rows(int first, int end) const {
#pragma unroll 1
    for (int at = first * kRowBytes + 16 * lane_index(); at < end * kRowBytes; at += 16 * 32) {
#pragma unroll
      for (int i = 0; i < kSlabs; ++i)
        shared_at<uint4>(address + i * kSlabBytes + at) = {0, 0, 0, 0};
    }
    publish_shared();
  }

  // A warp moves its packed fragment to or from the first 16 rows.
  SDPA_DEVICE void write(const std::uint32_t (&words)[Columns / 4]) const {
#pragma unroll
    for (int step = 0; step < Columns / kTerms; ++step)
      store_matrices(own_row(step), words + 4 * step);
  }
  SDPA_DEVICE void read(std::uint32_t (&words)[Columns / 4]) const {
#pragma unroll
    for (int step = 0; step < Columns / kTerms; ++step) {
      std::uint32_t four[4];
      load_matrices(four, own_row(step));
#pragma unroll
      for (int i = 0; i < 4; ++i) words[4 * step + i] = four[i];
    }
  }

 private:
  // The address that this lane gives for the four matrices of 16 columns.
  SDPA_DEVICE std::uint32_t own_row(int step) const {
    const int lane = lane_index();
    const std::uint32_t first = address + lane % 16 * kRowBytes + (lane / 16 ^ lane % 8) * 16;
    return (first ^ step % 4 * 2 * kTerms) + step / 4 * kSlabBytes;
  }

  template <class Copy>
  SDPA_DEVICE void each_slab(Corner at, const Copy& copy) const {
#pragma unroll
    for (int i = 0; i < kSlabs; ++i, at.column += kBoxColumns) copy(address + i * kSlabBytes, at);
  }

  // In units of 16 bytes: the start, the leading offset (between slabs, where it is used) and the
  // stride offset (between groups of 8 rows). Bit 62 selects the 128-byte swizzle.
  SDPA_HOST_DEVICE std::uint64_t descriptor(int offset, int leading) const {
    constexpr std::uint64_t kHigh = std::uint64_t{8 * kRowBytes / 16} << 32 | std::uint64_t{1}
                                                                                  << 62;
    return kHigh | ((address & 0x3ffff) / 16 + offset / 16 + (leading / 16 << 16));
  }
};

// An initialiser would become a loop, which moves the array out of registers.
template <int N>
SDPA_DEVICE void clear(float (&x)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) x[i] = 0;
}

// Each of these starts a group of products for await_products.

// d = the first 64 rows of a, times the transpose of b.
template <class T, int RowsA, int RowsB, int Depth>
SDPA_DEVICE void start_row_products(float (&d)[RowsB / 2], Tile<RowsA, Depth> a,
                                    Tile<RowsB, Depth> b) {
  pin(a.address);
  begin_products();
#pragma unroll
  for (int i = 0; i < Depth / kTerms; ++i) wgmma<T, false>(d, a.columns(i), b.columns(i), i > 0);
  commit_products();
}

// The same, where `a` is a packed fragment.
template <class T, int Rows, int Depth>
SDPA_DEVICE void start_row_products(float (&d)[Rows / 2], std::uint32_t (&a)[Depth / 4],
                                    Tile<Rows, Depth> b) {
  pin(a);
  begin_products();
#pragma unroll
  for (int i = 0; i < Depth / kTerms; ++i) wgmma<T, false>(d, a + 4 * i, b.columns(i), i > 0);
  commit_products();
}

// d = the transpose of a, times b.
template <class T, int Depth>
SDPA_DEVICE void start_column_products(float (&d)[kBoxColumns / 2], Tile<Depth, kBoxColumns> a,
                                       Tile<Depth, kBoxColumns> b) {
  begin_products();
#pragma unroll
  for (int i = 0; i < Depth / kTerms; ++i) wgmma<T, true>(d, a.rows(i), b.rows(i), i > 0);
  commit_products();
}

// d = a times b, plus d if `add`. `a` is a packed fragment.
template <class T, int Depth, int Columns>
SDPA_DEVICE void start_weighted_sum(float (&d)[Columns / 2], std::uint32_t (&a)[Depth / 4],
                                    Tile<Depth, Columns> b, bool add) {
  pin(d);
  pin(a);
  begin_products();
#pragma unroll
  for (int i = 0; i < Depth / kTerms; ++i) wgmma<T, true>(d, a + 4 * i, b.rows(i), add || i > 0);
  commit_products();
}

// Waits for all but the newest `Pending` groups, which lets `d` be read.
template <int Pending, int N>
SDPA_DEVICE void await_result(float (&d)[N]) {
  await_products<Pending>();
  pin(d);
}

// A warp writes its fragment, times each half's factor, to global memory from `at` on, leaving out
// what is outside the tensor. Neighbouring lanes swap words, so that each quad fills a 32-byte
// sector.
template <class T, int N>
SDPA_DEVICE void store_scaled(const Tensor& tensor, Corner at, const float (&x)[N],
                              const float (&factor)[2]) {
  const bool odd = lane_index() % 2 != 0;
  const int column = at.column + (odd ? 8 : 0) + lane_index() % 4 / 2 * 4;
  const int columns_left = static_cast<int>(tensor.shape[3]) - column;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = at.row + row_of(half);
    T* to = tensor.row<T>(at.batch, at.head, row) + column;
    const int wanted = row < tensor.shape[2] ? columns_left : 0;
#pragma unroll
    for (int step = 0; step < N / 8; ++step) {
      const float* own = x + 8 * step + 2 * half;
      const std::uint32_t left = pack<T>(own[0] * factor[half], own[1] * factor[half]);
      const std::uint32_t right = pack<T>(own[4] * factor[half], own[5] * factor[half]);
      const std::uint32_t got = __shfl_xor_sync(kWholeWarp, odd ? left : right, 1);
      if (kTerms * step < wanted) {
        *reinterpret_cast<uint2*>(to + kTerms * step) = odd ? uint2{got, right} : uint2{left, got};
      }
    }
  }
}

}  // namespace sdpa::kernels::cuda::hopper
