// The two products of a few query rows with a tile of codes that is read where it lies, with dims
// across the lanes.
#pragma once

#include "kernels/cpu/flash/simd/cache_reader.h"
#include "kernels/cpu/flash/simd/code_spans.h"

SDPA_BEGIN_PATH

inline constexpr int kCodeRows = 4;  // at most, in one product

// Each list has an address for each of kDecodeKeys keys.
struct CodeTile {
  void* const* rows = nullptr;          // padded to a multiple of kPadding values
  void* const* ahead = nullptr;         // the same rows of the tile that is to be prefetched
  void* const* block_scales = nullptr;  // under block32
  int values = 0;                       // of a row
};

HWY_INLINE Floats as_floats(Floats floats) { return floats; }
HWY_INLINE Floats as_floats(Ints integers) { return ConvertTo(kFloats, integers); }

template <class Span>
using VectorOf = decltype(Span(nullptr).vector(0));

// Calls body(first, Constant<kSpans>()) on runs of a row's values. Both products keep a run's
// vectors for each row in registers, so runs fill up to half of those, or else are one span.
template <class Span, int kRows, class Body>
HWY_INLINE void for_each_run_of_spans(int values, const Body& body) {
  constexpr int kVectors = std::min(kRegisters / 2 / kRows, kLanes == 8 ? 8 : 4);
  constexpr int kSpans = std::max(kVectors / Span::kVectors, 1);
  constexpr int kRun = kSpans * Span::kValues;
  constexpr bool kLeavesSpans = kSpans > 1 && kRun > kPadding;
  int first = 0;
  for (; kLeavesSpans ? first + kRun <= values : first < values; first += kRun)
    body(first, Constant<kSpans>());
  if constexpr (kLeavesSpans) {
    for (; first < values; first += Span::kValues) body(first, Constant<1>());
  }
}

// Calls body(key, vectors) with each key's run of spans from value `first` on.
template <class Span, bool kHasBlocks, int kSpans, class Body>
HWY_INLINE void for_each_key(const CodeTile tile, std::size_t first, const Body& body) {
  const std::size_t byte = first / (Span::kValues / Span::kBytes);
  const auto start_of = [&](std::size_t key) SDPA_INLINE_LAMBDA {
    const auto* start = static_cast<const std::uint8_t*>(tile.rows[key]) + byte;
    asm("" : "+r"(start));  // or each load has an index, and takes two slots to issue
    return start;
  };
  const auto visit = [&](std::size_t key, const auto& span_at) SDPA_INLINE_LAMBDA {
    VectorOf<Span> vectors[kSpans * Span::kVectors];
    SDPA_UNROLL for (int s = 0; s < kSpans; ++s) {
      if (s * Span::kBytes % 64 == 0)
        CacheReader::prefetch(static_cast<char*>(tile.ahead[key]) + byte + s * Span::kBytes);
      const Span span = span_at(s);
      SDPA_UNROLL for (int v = 0; v < Span::kVectors; ++v) {
        auto& vector = vectors[s * Span::kVectors + v] = span.vector(v);
        if constexpr (kHasBlocks) {
          const auto* scales = static_cast<const float*>(tile.block_scales[key]);
          vector *= splat(scales[(first + s * Span::kValues) / kScaleBlock]);
        }
      }
    }
    body(key, vectors);
  };
  if constexpr (Span::kStartsEarly) {
    static_assert(kSpans == 1);
    Span next(start_of(0));
    for (std::size_t key = 0; key < kDecodeKeys - 1; ++key) {
      const Span span = std::exchange(next, Span(start_of(key + 1)));
      visit(key, [&](int) SDPA_INLINE_LAMBDA { return span; });
    }
    visit(kDecodeKeys - 1, [&](int) SDPA_INLINE_LAMBDA { return next; });
  } else {
    for (std::size_t key = 0; key < kDecodeKeys; ++key) {
      const std::uint8_t* const start = start_of(key);
      visit(key, [&](int s) SDPA_INLINE_LAMBDA { return Span(start + s * Span::kBytes); });
    }
  }
}

struct KeyOperands {
  // [vector][kCodeRows][lane]: floats or pairs of 16-bit integers, as the span's vectors are.
  const float* queries;
  const float* units;   // of each row of such integers
  const float* scales;  // of each key
  float* products;      // [row][kDecodeKeys]
};

// From lanes[key][row], vectors whose lanes sum to the products.
template <class Vector, int kRows>
HWY_NOINLINE void finish_code_products(const Vector (&lanes)[kDecodeKeys][kRows],
                                       const KeyOperands& operands) {
  const float *const units = operands.units, *const scales = operands.scales;
  float* const products = operands.products;
  SDPA_UNROLL for (int i = 0; i < kRows; ++i) {
    SDPA_UNROLL for (int key = 0; key < kDecodeKeys; key += kLanes) {
      const auto of_four = [&](int block) SDPA_INLINE_LAMBDA {
        const auto* const four = lanes + key + 4 * block;
        return join_twos(as_floats(sum_twos(four[0][i], four[1][i])),
                         as_floats(sum_twos(four[2][i], four[3][i])));
      };
      Floats sums = sum_blocks(of_four) * load(scales + key);
      if constexpr (!std::is_same_v<Vector, Floats>) sums *= splat(units[i]);
      store(sums, products + i * kDecodeKeys + key);
    }
  }
}

template <class Span, bool kHasBlocks, int kRows>
void multiply_codes(const CodeTile& tile, const KeyOperands& operands) {
  using Vector = VectorOf<Span>;
  constexpr hn::DFromV<Vector> kTag;
  Vector lanes[kDecodeKeys][kRows], zeros[kRows];
  SDPA_UNROLL for (Vector& zero : zeros) zero = Zero(kTag);
  const auto multiply = [&]<int kSpans>(std::size_t first, Constant<kSpans>) SDPA_INLINE_LAMBDA {
    const Vector* before = first == 0 ? zeros : lanes[0];
    const std::size_t step = first == 0 ? 0 : kRows;
    constexpr int kVectors = kSpans * Span::kVectors;
    const float* const words =
        operands.queries + first / Span::kValues * Span::kVectors * kCodeRows * kLanes;
    Floats queries[kRows][kVectors];
    SDPA_UNROLL for (int i = 0; i < kRows * kVectors; ++i) {
      Floats& query = queries[i % kRows][i / kRows];
      query = load(words + (i / kRows * kCodeRows + i % kRows) * kLanes);
      keep_in_register(query);
    }
    for_each_key<Span, kHasBlocks, kSpans>(
        tile, first, [&](std::size_t key, const Vector* codes) SDPA_INLINE_LAMBDA {
          Vector sums[kRows];
          SDPA_UNROLL for (int i = 0; i < kRows; ++i) sums[i] = before[i];
          before += step;
          SDPA_UNROLL for (int i = 0; i < kRows * kVectors; ++i) {
            sums[i % kRows] = multiply_lanes(BitCast(kTag, queries[i % kRows][i / kRows]),
                                             codes[i / kRows], sums[i % kRows]);
          }
          SDPA_UNROLL for (int i = 0; i < kRows; ++i) lanes[key][i] = sums[i];
        });
  };
  for_each_run_of_spans<Span, kRows>(tile.values, multiply);
  finish_code_products(lanes, operands);
}

struct ValueOperands {
  const float* weights;  // [row][kDecodeKeys]
  Matrix sums;           // [row][dim], in the span's order
};

template <class Span, bool kHasBlocks, int kRows>
void add_codes(const CodeTile& tile, const ValueOperands& operands) {
  const auto add = [&]<int kSpans>(std::size_t first, Constant<kSpans>) SDPA_INLINE_LAMBDA {
    constexpr int kVectors = kSpans * Span::kVectors;
    Floats sums[kRows][kVectors];
    SDPA_UNROLL for (auto& of_row : sums) {
      SDPA_UNROLL for (Floats& sum : of_row) sum = Zero(kFloats);
    }
    const float* const weights = operands.weights;
    for_each_key<Span, kHasBlocks, kSpans>(
        tile, first, [&](std::size_t key, const Floats* values) SDPA_INLINE_LAMBDA {
          SDPA_UNROLL for (int i = 0; i < kRows; ++i) {
            const Floats weight = splat(weights[i * kDecodeKeys + key]);
            SDPA_UNROLL for (int j = 0; j < kVectors; ++j) sums[i][j] =
                MulAdd(weight, values[j], sums[i][j]);
          }
        });
    const Matrix to = operands.sums.at(0, static_cast<int>(first));
    SDPA_UNROLL for (int i = 0; i < kRows; ++i) {
      SDPA_UNROLL for (int j = 0; j < kVectors; ++j)
          store(load(to.row(i) + j * kLanes) + sums[i][j], to.row(i) + j * kLanes);
    }
  };
  for_each_run_of_spans<Span, kRows>(tile.values, add);
}

SDPA_END_PATH
