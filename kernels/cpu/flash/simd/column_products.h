// The product of a few query rows with a tile of K's codes on AVX-512, with keys across the lanes.
// Transposing bytes takes half the shuffles that summing the lanes of four rows would.
#pragma once

#include "kernels/cpu/flash/simd/code_products.h"

#if HWY_TARGET == HWY_AVX3
SDPA_BEGIN_PATH

// A column is four bytes of each key. The spans here are made from one, and `place` says which
// dims its vectors hold.
struct ColumnSpan {
  static constexpr bool kWantsPairs = false;  // see Columns::take
  static constexpr float gain(int /*vector*/) { return 1; }
};

template <class Span>
struct Fp8Column : ColumnSpan {
  static constexpr int kVectors = 4, kValues = 4;
  static constexpr bool kWantsPairs = true;
  static constexpr float gain(int vector) { return Span::gain(vector); }
  static constexpr int place(int i) { return i; }

  HWY_INLINE explicit Fp8Column(__m512i codes) : span(codes) {}
  HWY_INLINE Floats vector(int index) const { return span.vector(index); }

  Span span;
};

// Both give pairs of 16-bit integers, and need VNNI.
struct Int8Column : ColumnSpan {
  static constexpr int kVectors = 2, kValues = 4;
  static constexpr int place(int i) { return i % 2 * 2 + i / 2; }

  HWY_INLINE explicit Int8Column(__m512i codes) : pairs{codes} {}
  HWY_INLINE Ints vector(int index) const {
    if (index == 1) return BitCast(kInts, hn::ShiftRight<8>(pairs));
    return Ints{_mm512_maddubs_epi16(Set(kShorts, 1).raw, pairs.raw)};
  }

  Shorts pairs;
};

struct Int4Column : ColumnSpan {
  static constexpr int kVectors = 4, kValues = 8;
  static constexpr int place(int i) { return i % 2 * 4 + i / 2; }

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

// Transposes 32 bytes of each key. Each step is put off until it is needed, since only one port
// shuffles, and the products are to keep the other one busy meanwhile.
class Columns {
 public:
  static constexpr int kCount = 8, kBytes = 4 * kCount;

  HWY_INLINE Columns(void* const* rows, std::size_t byte) {
    SDPA_UNROLL for (int i = 0; i < 8; ++i) {
      const int key = i / 4 * 8 + i % 4;
      const hn::Full256<std::uint8_t> tag;
      const __m256i low = LoadU(tag, static_cast<std::uint8_t*>(rows[key]) + byte).raw;
      const __m256i high = LoadU(tag, static_cast<std::uint8_t*>(rows[key + 4]) + byte).raw;
      twos_[i] = _mm512_inserti32x8(_mm512_castsi256_si512(low), high, 1);
    }
  }

  // Each column in turn. With kInPairs, each 128 bits have the first two bytes of four keys and
  // then their other two, which a TableSpan turns into a key to each lane.
  template <bool kInPairs>
  HWY_INLINE __m512i take(int column) {
    SDPA_UNROLL for (int i = 0; i < 4; ++i) {
      if (column == 0) fours_[i] = _mm512_maskz_shuffle_i32x4(0xffff, twos_[i], twos_[i + 4], 0x88);
      if (column == 4) fours_[i] = _mm512_maskz_shuffle_i32x4(0xffff, twos_[i], twos_[i + 4], 0xdd);
    }
    using First = std::conditional_t<kInPairs, std::uint16_t, std::uint32_t>;
    using Second = std::conditional_t<kInPairs, std::uint32_t, std::uint64_t>;
    if (column % 2 == 0) {
      zipped_[0] = zip<First>(column / 2 % 2, fours_[0], fours_[1]);
      zipped_[1] = zip<First>(column / 2 % 2, fours_[2], fours_[3]);
    }
    return zip<Second>(column % 2, zipped_[0], zipped_[1]);
  }

 private:
  template <class T>
  HWY_INLINE static __m512i zip(int half, __m512i first, __m512i second) {
    const hn::ScalableTag<T> tag;
    const hn::Vec<decltype(tag)> a{first}, b{second};
    return half == 0 ? InterleaveLower(tag, a, b).raw : InterleaveUpper(tag, a, b).raw;
  }

  __m512i twos_[8], fours_[4], zipped_[2];  // keys to a vector
};

HWY_INLINE Floats multiply_by_word(const float& word, Floats codes, Floats sum) {
  return MulAdd(splat(word), codes, sum);
}

// The instruction is written out, since the path's other code must run without VNNI.
HWY_INLINE Ints multiply_by_word(const float& word, Ints codes, Ints sum) {
  asm("vpdpwssd %2%{1to16%}, %1, %0" : "+v"(sum.raw) : "v"(codes.raw), "m"(word));
  return sum;
}

template <class Span, int kRows>
void multiply_columns(const CodeTile& tile, const KeyOperands& operands) {
  using Vector = decltype(std::declval<Span>().vector(0));
  constexpr int kWords = Columns::kCount * Span::kVectors;
  constexpr int kChains = kRows == 1 ? 4 : 2;  // of additions, for each row
  Vector sums[kChains][kRows];
  SDPA_UNROLL for (int i = 0; i < kChains * kRows; ++i) sums[i / kRows][i % kRows] =
      Zero(hn::DFromV<Vector>());
  const float* queries = operands.queries;
  const std::size_t end = tile.values * 4 / Span::kValues;
  for (std::size_t byte = 0; byte < end; byte += Columns::kBytes) {
    // Half of the keys are prefetched in each half of a cache line.
    void* const* const ahead = tile.ahead + byte / 4 % kDecodeKeys;
    void* const* rows = tile.rows;
    asm("" : "+r"(rows));  // or the compiler would keep the addresses in vectors
    Columns columns(rows, byte);
    Span next(columns.take<Span::kWantsPairs>(0));
    SDPA_UNROLL for (int column = 0; column < Columns::kCount; ++column) {
      CacheReader::prefetch(static_cast<char*>(ahead[column]) + byte);
      const Span span = next;
      if (column + 1 < Columns::kCount) next = Span(columns.take<Span::kWantsPairs>(column + 1));
      SDPA_UNROLL for (int v = 0; v < Span::kVectors; ++v) {
        const Vector codes = span.vector(v);
        const int word = column * Span::kVectors + v;
        const float* const query = queries + word / kLanes * kCodeRows * kLanes + word % kLanes;
        SDPA_UNROLL for (int i = 0; i < kRows; ++i) sums[word % kChains][i] =
            multiply_by_word(query[i * kLanes], codes, sums[word % kChains][i]);
      }
    }
    queries += kWords * kCodeRows;
  }
  // After an odd number of halves, the other keys' last lines are still wanted.
  for (int key = Columns::kCount; end % 64 != 0 && key < kDecodeKeys; ++key)
    CacheReader::prefetch(static_cast<char*>(tile.ahead[key]) + end - 1);
  const float *const units = operands.units, *const scales = operands.scales;
  float* const products = operands.products;
  SDPA_UNROLL for (int i = 0; i < kRows; ++i) {
    if constexpr (kChains == 4) sums[0][i] += sums[2][i], sums[1][i] += sums[3][i];
    Floats product = (as_floats(sums[0][i]) + as_floats(sums[1][i])) * load(scales);
    if constexpr (!std::is_same_v<Vector, Floats>) product *= splat(units[i]);
    store(product, products + i * kDecodeKeys);
  }
}

SDPA_END_PATH
#endif
