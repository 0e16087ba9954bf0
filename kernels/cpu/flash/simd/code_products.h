// The product of a few query rows with a tile of K's codes that is read where it lies, with dims
// across the lanes. The sums of a few keys stay in registers while their rows go by.
#pragma once

#include "kernels/cpu/flash/simd/code_tile.h"

SDPA_BEGIN_PATH

template <class Span>
using VectorOf = decltype(std::declval<Span>().vector(0));

template <class Vector>
HWY_INLINE Vector load_query(const float* queries, int vector, int row) {
  return BitCast(hn::DFromV<Vector>(), load(queries + (vector * kMostCodeRows + row) * kLanes));
}

// Adds the products with a span of each key. A vector of a query is loaded once for all the keys.
template <class Span, int kRows, int kKeys, std::size_t... kKey>
HWY_INLINE void multiply_spans(const float* queries, const std::uint8_t* const* rows,
                               std::size_t byte, VectorOf<Span> (&sums)[kKeys][kRows],
                               std::index_sequence<kKey...> /*keys*/) {
  const Span spans[] = {Span(rows[kKey] + byte)...};
  SDPA_UNROLL for (int v = 0; v < Span::kVectors; ++v) {
    const VectorOf<Span> codes[] = {spans[kKey].vector(v)...};
    SDPA_UNROLL for (int i = 0; i < kRows; ++i) {
      Floats words = load_query<Floats>(queries, v, i);
      keep_in_register(words);
      const auto query = BitCast(hn::DFromV<VectorOf<Span>>(), words);
      ((sums[kKey][i] = in_turn(multiply_lanes(query, codes[kKey], sums[kKey][i]))), ...);
    }
  }
}

// Adds the products with a block of one key. Its scale multiplies their sums.
template <class Span, int kRows>
HWY_INLINE void multiply_block(const float* queries, const std::uint8_t* block, float scale,
                               Floats (&sums)[kRows]) {
  using Vector = VectorOf<Span>;
  constexpr int kSpans = kScaleBlock / Span::kValues;
  asm volatile("" : "+r"(queries));  // or their vectors are kept for the next key, on the stack
  Vector codes[kSpans * Span::kVectors];
  SDPA_UNROLL for (int s = 0; s < kSpans; ++s) {
    const Span span(block + s * Span::kBytes);
    SDPA_UNROLL for (int v = 0; v < Span::kVectors; ++v) codes[s * Span::kVectors + v] =
        span.vector(v);
  }
  SDPA_UNROLL for (int i = 0; i < kRows; ++i) {
    Vector sum = multiply_lanes(load_query<Vector>(queries, 0, i), codes[0]);
    SDPA_UNROLL for (int v = 1; v < kSpans * Span::kVectors; ++v) sum =
        multiply_lanes(load_query<Vector>(queries, v, i), codes[v], sum);
    sums[i] = in_turn(MulAdd(as_floats(sum), splat(scale), sums[i]));
  }
}

// From results of sum_twos for each two keys.
template <bool kHasBlocks, int kRows>
HWY_NOINLINE void finish_code_products(const Floats (&twos)[kDecodeKeys / 2][kRows],
                                       const KeyOperands& to) {
  const KeyOperands operands = to;
  SDPA_UNROLL for (int i = 0; i < kRows; ++i) {
    SDPA_UNROLL for (int key = 0; key < kDecodeKeys; key += kLanes) {
      const auto of_four = [&](int four) SDPA_INLINE_LAMBDA {
        return join_twos(twos[key / 2 + 2 * four][i], twos[key / 2 + 2 * four + 1][i]);
      };
      store_products<kHasBlocks>(sum_blocks(of_four), operands, i, key);
    }
  }
}

template <class Span, bool kHasBlocks, int kRows>
void multiply_codes(const CodeTile& tile, const KeyOperands& operands) {
  using Sum = std::conditional_t<kHasBlocks, Floats, VectorOf<Span>>;
  constexpr int kKeys = !kHasBlocks && kRows * 8 <= kRegisters ? 4 : 2;
  constexpr int kSpans = kScaleBlock / Span::kValues, kStep = kSpans * Span::kBytes;
  constexpr int kSpanWords = Span::kVectors * kMostCodeRows * kLanes;
  const std::size_t end = tile.values / (Span::kValues / Span::kBytes);
  Floats twos[kDecodeKeys / 2][kRows];
  for (std::size_t key = 0; key < kDecodeKeys; key += kKeys) {
    Sum sums[kKeys][kRows];
    const std::uint8_t* rows[kKeys];
    SDPA_UNROLL for (int j = 0; j < kKeys; ++j) {
      rows[j] = static_cast<const std::uint8_t*>(tile.rows[key + j]);
      SDPA_UNROLL for (Sum& sum : sums[j]) sum = Zero(hn::DFromV<Sum>());
    }
    const float *queries = operands.queries, *scales = operands.scales + key;
    void* const* const ahead = tile.ahead + key;
    std::size_t byte = 0;
    do {
      prefetch_step<kKeys, kStep>(ahead, byte);
      if constexpr (kHasBlocks) {
        SDPA_UNROLL for (int j = 0; j < kKeys; ++j)
            multiply_block<Span>(queries, rows[j] + byte, scales[j], sums[j]);
        scales += kDecodeKeys;
      } else {
        SDPA_UNROLL for (int s = 0; s < kSpans; ++s)
            multiply_spans<Span>(queries + s * kSpanWords, rows, byte + s * Span::kBytes, sums,
                                 std::make_index_sequence<kKeys>());
      }
      queries += kSpans * kSpanWords;
      byte += kStep;
    } while (byte < end);
    SDPA_UNROLL for (int j = 0; j < kKeys; j += 2) {
      SDPA_UNROLL for (int i = 0; i < kRows; ++i) twos[(key + j) / 2][i] =
          as_floats(sum_twos(sums[j][i], sums[j + 1][i]));
    }
  }
  prefetch_ends(tile, end);
  finish_code_products<kHasBlocks>(twos, operands);
}

SDPA_END_PATH
