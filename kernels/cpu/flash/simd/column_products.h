// The product of a few query rows with a tile of K's codes on AVX-512. A vector holds a column of
// 16 bytes from each of four keys. Mixing keys as bytes is cheaper than summing more lanes later.
#pragma once

#include "kernels/cpu/flash/simd/code_products.h"

#if HWY_TARGET == HWY_AVX3
SDPA_BEGIN_PATH

// These spans are made from a column of four keys, and `place` counts within one key's part of it.
template <class Span>
struct Fp8Column {
  static constexpr int kVectors = 4, kValues = 16;
  static constexpr float gain(int vector) { return Span::gain(vector); }
  static constexpr int place(int i) { return Span::place(i / 4 * kLanes + i % 4); }

  HWY_INLINE explicit Fp8Column(__m512i codes) : span(codes) {}
  HWY_INLINE Floats vector(int index) const { return span.vector(index); }

  Span span;
};

// Both give pairs of 16-bit integers, and need VNNI.
struct Int8Column {
  static constexpr int kVectors = 2, kValues = 16;
  static constexpr float gain(int /*vector*/) { return 1; }
  static constexpr int place(int i) { return i % 8 * 2 + i / 8; }

  HWY_INLINE explicit Int8Column(__m512i codes) : pairs{codes} {}
  HWY_INLINE Ints vector(int index) const {
    if (index == 1) return BitCast(kInts, hn::ShiftRight<8>(pairs));
    return Ints{_mm512_maddubs_epi16(Set(kShorts, 1).raw, pairs.raw)};
  }

  Shorts pairs;
};

struct Int4Column {
  static constexpr int kVectors = 4, kValues = 32;
  static constexpr float gain(int /*vector*/) { return 1; }
  static constexpr int place(int i) { return i % 8 * 4 + i / 8; }

  HWY_INLINE explicit Int4Column(__m512i codes) : fours{codes} {}
  HWY_INLINE Ints vector(int index) const {
    if (index == 3) return BitCast(kInts, hn::ShiftRight<12>(fours));
    alignas(64) static constexpr auto kNibbles = [] {
      std::array<std::int16_t, 2 * kLanes> values{};
      for (int i = 0; i < 2 * kLanes; ++i) values[i] = static_cast<std::int16_t>((i % 16 ^ 8) - 8);
      return values;
    }();
    const Shorts shifted = index == 0   ? fours
                           : index == 1 ? hn::ShiftRight<4>(fours)
                                        : hn::ShiftRight<8>(fours);
    return Ints{_mm512_permutexvar_epi16(shifted.raw, Load(kShorts, kNibbles.data()).raw)};
  }

  Shorts fours;
};

// The instruction is written out, since the path's other code must run without VNNI.
HWY_INLINE Ints multiply_lanes(Ints a, Ints b, Ints sum) {
  asm("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  return sum;
}

// Two columns of the keys 0, 4, 8 and 12 of a list.
class ColumnPair {
 public:
  static constexpr int kBytes = 32;

  HWY_INLINE ColumnPair(void* const* rows, std::size_t byte)
      : low_(two_keys(rows, byte)), high_(two_keys(rows + 8, byte)) {}

  HWY_INLINE __m512i first() const { return _mm512_maskz_shuffle_i32x4(0xffff, low_, high_, 0x88); }
  HWY_INLINE __m512i second() const {
    return _mm512_maskz_shuffle_i32x4(0xffff, low_, high_, 0xdd);
  }

 private:
  HWY_INLINE static __m512i two_keys(void* const* rows, std::size_t byte) {
    const hn::Full256<std::uint8_t> tag;
    const __m256i low = LoadU(tag, static_cast<std::uint8_t*>(rows[0]) + byte).raw;
    const __m256i high = LoadU(tag, static_cast<std::uint8_t*>(rows[4]) + byte).raw;
    return _mm512_inserti32x8(_mm512_castsi256_si512(low), high, 1);
  }

  __m512i low_, high_;
};

// For the keys `key` and `key + 1` of every four, leaves each row a result of sum_twos. Each column
// is converted a step before its products, which would otherwise crowd the scheduler as they wait.
template <class Span, int kRows>
HWY_INLINE void multiply_eight_keys(const CodeTile& tile, const float* queries, std::size_t key,
                                    Floats (&twos)[kRows]) {
  using Vector = decltype(std::declval<Span>().vector(0));
  constexpr hn::DFromV<Vector> kTag;
  constexpr int kChains = kRows == 1 ? 2 : 1;  // of additions, for each row and four
  Vector sums[kChains][2][kRows];
  SDPA_UNROLL for (auto& chain : sums) {
    SDPA_UNROLL for (int i = 0; i < kRows; ++i) chain[0][i] = chain[1][i] = Zero(kTag);
  }
  const auto multiply = [&](int column, const Span& a, const Span& b) SDPA_INLINE_LAMBDA {
    SDPA_UNROLL for (int v = 0; v < Span::kVectors; ++v) {
      const Vector codes[] = {a.vector(v), b.vector(v)};
      const int word = (column * Span::kVectors + v) * 4;
      const float* const words = queries + word / kLanes * kCodeRows * kLanes + word % kLanes;
      auto& chain = sums[v % kChains];
      SDPA_UNROLL for (int i = 0; i < kRows; ++i) {
        const Vector query = BitCast(kTag, LoadDup128(kFloats, words + i * kLanes));
        chain[0][i] = multiply_lanes(query, codes[0], chain[0][i]);
        chain[1][i] = multiply_lanes(query, codes[1], chain[1][i]);
      }
    }
  };
  void* const* const rows = tile.rows + key;
  const std::size_t end = tile.values * 16 / Span::kValues;
  ColumnPair a(rows, 0), b(rows + 1, 0);
  Span first_a(a.first()), first_b(b.first());
  for (std::size_t byte = 0;; queries += 8 * Span::kVectors * kCodeRows) {
    // In each half of a cache line, four of the keys are prefetched.
    void* const* const ahead = tile.ahead + 4 * key + byte / 8 % 8;
    SDPA_UNROLL for (int i = 0; i < 4; ++i)
        CacheReader::prefetch(static_cast<char*>(ahead[i]) + byte);
    const Span second_a(a.second()), second_b(b.second());
    multiply(0, first_a, first_b);
    byte += ColumnPair::kBytes;
    if (byte >= end) {
      multiply(1, second_a, second_b);
      break;
    }
    a = ColumnPair(rows, byte);
    b = ColumnPair(rows + 1, byte);
    first_a = Span(a.first());
    first_b = Span(b.first());
    multiply(1, second_a, second_b);
  }
  // A row may end in the middle of a line.
  for (int i = 4; end % 64 != 0 && i < 8; ++i)
    CacheReader::prefetch(static_cast<char*>(tile.ahead[4 * key + i]) + end - 1);
  SDPA_UNROLL for (int i = 0; i < kRows; ++i) {
    if constexpr (kChains == 2) {
      sums[0][0][i] += sums[1][0][i];
      sums[0][1][i] += sums[1][1][i];
    }
    twos[i] = as_floats(sum_twos(sums[0][0][i], sums[0][1][i]));
  }
}

template <class Span, int kRows>
void multiply_columns(const CodeTile& tile, const KeyOperands& operands) {
  Floats twos[2][kRows];
  for (std::size_t half = 0; half < 2; ++half)
    multiply_eight_keys<Span>(tile, operands.queries, 2 * half, twos[half]);
  const float *const units = operands.units, *const scales = operands.scales;
  float* const products = operands.products;
  SDPA_UNROLL for (int i = 0; i < kRows; ++i) {
    Floats product = join_twos(twos[0][i], twos[1][i]) * load(scales);
    if constexpr (!std::is_same_v<decltype(std::declval<Span>().vector(0)), Floats>)
      product *= splat(units[i]);
    store(product, products + i * kDecodeKeys);
  }
}

SDPA_END_PATH
#endif
