// What the products with a tile of codes have in common: their operands, and their prefetching.
#pragma once

#include "kernels/cpu/flash/simd/cache_reader.h"
#include "kernels/cpu/flash/simd/code_spans.h"

SDPA_BEGIN_PATH

// Every kind of span has products for up to kCodeRows rows, and some for kMostCodeRows too.
inline constexpr int kCodeRows = 4;
inline constexpr int kMostCodeRows = HWY_TARGET == HWY_AVX3 ? 2 * kCodeRows : kCodeRows;

// Each list has an address for each of kDecodeKeys keys.
struct CodeTile {
  void* const* rows = nullptr;   // padded to a multiple of kPadding values
  void* const* ahead = nullptr;  // the same rows of the tile that is to be prefetched
  int values = 0;                // of a row
};

struct KeyOperands {
  // [vector][kMostCodeRows][lane]: floats or pairs of 16-bit integers, as the span's vectors are.
  const float* queries;
  const float* units;   // of each row of those
  const float* scales;  // [block][key], with one block unless the scales are block32
  float* products;      // [row][kDecodeKeys]
};

struct ValueOperands {
  const float* weights;    // [block][kMostCodeRows][kDecodeKeys], times the values' scales
  std::size_t block_step;  // of the weights: 0 unless the scales are block32
  Matrix sums;             // [row][dim], in the span's order
};

HWY_INLINE Floats as_floats(Floats floats) { return floats; }
HWY_INLINE Floats as_floats(Ints integers) { return ConvertTo(kFloats, integers); }

// Stores a row's products with the vector of keys from `key` on.
template <bool kHasBlocks>
HWY_INLINE void store_products(Floats sums, const KeyOperands operands, int row, int key) {
  const Floats unit = splat(operands.units[row]);
  store(sums * (kHasBlocks ? unit : unit * load(operands.scales + key)),
        operands.products + row * kDecodeKeys + key);
}

// For a step that reads kBytes of each of kKeys rows. Where that is a part of a line, the rows take
// turns, so that each line is asked for once and memory is asked evenly.
template <int kKeys, int kBytes>
HWY_INLINE void prefetch_step(void* const* ahead, std::size_t byte) {
  constexpr int kLines = std::max(kKeys * kBytes / 64, 1);
  if constexpr (kLines < kKeys) ahead += byte / kBytes * kLines % kKeys;
  SDPA_UNROLL for (int i = 0; i < kLines; ++i)
      CacheReader::prefetch(static_cast<char*>(ahead[i % kKeys]) + byte / 64 * 64 + i / kKeys * 64);
}

// Not all rows have had their turn if they end in the middle of a line.
HWY_INLINE void prefetch_ends(const CodeTile& tile, std::size_t bytes) {
  if (bytes % 64 == 0) return;
  SDPA_UNROLL_4 for (int key = 0; key < kDecodeKeys; ++key)
      CacheReader::prefetch(static_cast<char*>(tile.ahead[key]) + bytes - 1);
}

SDPA_END_PATH
