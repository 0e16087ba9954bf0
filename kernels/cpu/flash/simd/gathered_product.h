// The two products of the kernel by key. One reads rows that lie anywhere, and the other adds to
// such rows. Vector registers take them where they are, while AMX needs them side by side.
#pragma once

#include "kernels/cpu/flash/simd/pack.h"

SDPA_BEGIN_PATH

inline constexpr int kGatheredRows = round_up(48, kKeyStep);  // at most, in one product

#ifdef SDPA_TILE_INSTRUCTIONS

class GatheredProduct {
 public:
  GatheredProduct(Arena& arena, int most_words)
      : rows_(take_matrix(arena, kGatheredRows, padded(most_words))) {}

  // c = a b
  void gather(float* const* a, Matrix b, Matrix c, Extent extent, Lookahead& lookahead) const {
    const Matrix rows = rows_;
    for (int i = 0; i < extent.rows; ++i) {
      const float* const from = a[i];
      for (int word = 0; word < extent.depth; word += kLanes)
        store(load(from + word), rows.row(i) + word);
    }
    multiply(rows.as_left(), b, c, extent, {}, lookahead);
  }

  // c += a b
  void scatter(Matrix a, Matrix b, float* const* c, Extent extent, Lookahead& lookahead) const {
    const Matrix rows = rows_;
    multiply(a.as_left(), b, rows, extent, {}, lookahead);
    for (int i = 0; i < extent.rows; ++i) {
      float* const to = c[i];
      for (int at = 0; at < extent.vectors * kLanes; at += kLanes)
        store(load(to + at) + load(rows.row(i) + at), to + at);
    }
  }

 private:
  Matrix rows_;
};

#else

class GatheredProduct {
 public:
  GatheredProduct(Arena& /*arena*/, int /*most_words*/) {}

  // c = a b
  void gather(float* const* a, Matrix b, Matrix c, Extent extent, Lookahead& lookahead) const {
    strips<false>({a, c, b, extent.rows, extent.depth}, extent.vectors, lookahead);
  }

  // c += a b
  void scatter(Matrix a, Matrix b, float* const* c, Extent extent, Lookahead& lookahead) const {
    strips<true>({c, a, b, extent.rows, extent.depth}, extent.vectors, lookahead);
  }

 private:
  struct Operands {
    float* const* listed;
    Matrix other, right;
    int rows, depth;
  };

  // Each patch asks for the listed rows that it adds to, or that the next one reads.
  template <bool kScatters, int kRows, int kVectors>
  HWY_NOINLINE static void patches(const Operands& of, int row, int column, Lookahead& lookahead) {
    const auto [listed, other, b, rows, depth] = of;
    for (; row + kRows <= rows; row += kRows) {
      lookahead.step();
      const float* left[kRows];
      Floats sums[kRows][kVectors];
      SDPA_UNROLL for (int i = 0; i < kRows; ++i) {
        left[i] = kScatters ? other.row(row + i) : listed[row + i];
        SDPA_UNROLL for (Floats& sum : sums[i]) sum = Zero(kFloats);
        const float* const soon =
            kScatters ? listed[row + i] + column : listed[std::min(row + kRows + i, rows - 1)];
        SDPA_UNROLL for (int at = 0; at < kVectors * kLanes; at += 16)
            __builtin_prefetch(soon + at);
      }
      const float* right = b.words + column;
      std::ptrdiff_t word = 0;
      do {
        Floats across[kVectors];
        SDPA_UNROLL for (int j = 0; j < kVectors; ++j) across[j] = load(right + j * kLanes);
        SDPA_UNROLL for (int i = 0; i < kRows; ++i) {
          const Floats factor = splat(left[i][word]);
          SDPA_UNROLL for (int j = 0; j < kVectors; ++j) sums[i][j] =
              multiply_add(factor, across[j], sums[i][j]);
        }
        right += b.stride;
      } while (++word < depth);
      SDPA_UNROLL for (int i = 0; i < kRows; ++i) {
        float* const to = (kScatters ? listed[row + i] : other.row(row + i)) + column;
        SDPA_UNROLL for (int j = 0; j < kVectors; ++j) {
          store(kScatters ? sums[i][j] + load(to + j * kLanes) : sums[i][j], to + j * kLanes);
        }
      }
    }
    if constexpr (kRows > 1) {
      if (row < rows) patches<kScatters, kRows / 2, kVectors>(of, row, column, lookahead);
    }
  }

  template <bool kScatters, int kVectors = kWidest>
  static void strips(const Operands& of, int vectors, Lookahead& lookahead, int done = 0) {
    for (; done + kVectors <= vectors; done += kVectors)
      patches<kScatters, 6, kVectors>(of, 0, done * kLanes, lookahead);
    if constexpr (kVectors > 1) strips<kScatters, kVectors / 2>(of, vectors, lookahead, done);
  }
};

#endif

SDPA_END_PATH
