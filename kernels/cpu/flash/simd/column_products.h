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

// Both give pairs of 16-bit integers.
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
    return BitCast(kInts, hn::ShiftRight<12>(ShiftLeftSame(fours, 12 - 4 * index)));
  }

  Shorts fours;
};

template <class Span>
struct WithVnni : Span {
  HWY_INLINE explicit WithVnni(__m512i codes) : Span(codes) {}
};

template <class Span>
HWY_INLINE auto add_product(const Span& /*of*/, VectorOf<Span> a, VectorOf<Span> b,
                            VectorOf<Span> sum) {
  return multiply_lanes(a, b, sum);
}

// The instruction is written out, since the path's other code must run without VNNI.
template <class Span>
HWY_INLINE Ints add_product(const WithVnni<Span>& /*of*/, Ints a, Ints b, Ints sum) {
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

// The sums of two fours of keys, `a` and `b`, with each row.
template <class Span, bool kHasBlocks, int kRows>
class ColumnSums {
 public:
  // `scales` are those of the first key of `a`, which that of `b` follows.
  HWY_INLINE explicit ColumnSums(const float* scales) : scales_(scales) {
    SDPA_UNROLL for (int i = 0; i < 2 * kRows; ++i) {
      scaled_[i % 2][i / 2] = Zero(kFloats);
      SDPA_UNROLL for (auto& chain : sums_) chain[i % 2][i / 2] = Zero(kTag);
    }
  }

  // Adds the first or the second column of a pair.
  HWY_INLINE void add(const float* queries, int column, const Span& a, const Span& b) {
    SDPA_UNROLL for (int v = 0; v < Span::kVectors; ++v) {
      const Vector codes[] = {a.vector(v), b.vector(v)};
      const int word = (column * Span::kVectors + v) * 4;
      const float* const words = queries + word / kLanes * kMostCodeRows * kLanes + word % kLanes;
      const bool starts_block = kHasBlocks && v == 0 && column * Span::kValues % kScaleBlock == 0;
      SDPA_UNROLL for (int i = 0; i < kRows; ++i) {
        const Vector query = BitCast(kTag, LoadDup128(kFloats, words + i * kLanes));
        SDPA_UNROLL for (int four = 0; four < 2; ++four) {
          Vector& sum = sums_[v % kChains][four][i];
          sum = starts_block ? multiply_lanes(query, codes[four])
                             : add_product(a, query, codes[four], sum);
        }
      }
    }
    if (kHasBlocks && (column + 1) * Span::kValues % kScaleBlock == 0) end_block();
  }

  // A result of sum_twos.
  HWY_INLINE Floats twos(int row) const {
    if constexpr (kHasBlocks) return sum_twos(scaled_[0][row], scaled_[1][row]);
    const auto of = [&](int four) SDPA_INLINE_LAMBDA {
      const Vector sum = sums_[0][four][row];
      return kChains == 1 ? sum : sum + sums_[kChains - 1][four][row];
    };
    return as_floats(sum_twos(of(0), of(1)));
  }

 private:
  using Vector = VectorOf<Span>;
  static constexpr hn::DFromV<Vector> kTag{};
  static constexpr int kChains = kRows == 1 && !kHasBlocks ? 2 : 1;  // of additions

  HWY_INLINE void end_block() {
    const Floats all = load(std::exchange(scales_, scales_ + kDecodeKeys));
    const Floats scales[] = {hn::Broadcast<0>(all), hn::Broadcast<1>(all)};
    SDPA_UNROLL for (int i = 0; i < 2 * kRows; ++i) {
      Floats& scaled = scaled_[i % 2][i / 2];
      scaled = MulAdd(as_floats(sums_[0][i % 2][i / 2]), scales[i % 2], scaled);
    }
  }

  const float* scales_;
  Vector sums_[kChains][2][kRows];
  Floats scaled_[2][kRows];  // of the blocks so far
};

// For the keys `key` and `key + 1` of every four, leaves each row a result of sum_twos. Each column
// is converted a step before its products, which would otherwise crowd the scheduler as they wait.
template <class Span, bool kHasBlocks, int kRows>
HWY_INLINE void multiply_eight_keys(const CodeTile& tile, const KeyOperands& operands,
                                    std::size_t key, Floats (&twos)[kRows]) {
  ColumnSums<Span, kHasBlocks, kRows> sums(operands.scales + key);
  const float* queries = operands.queries;
  void* const* const rows = tile.rows + key;
  const std::size_t end = tile.values * 16 / Span::kValues;
  ColumnPair a(rows, 0), b(rows + 1, 0);
  Span first_a(a.first()), first_b(b.first());
  for (std::size_t byte = 0;; queries += 8 * Span::kVectors * kMostCodeRows) {
    prefetch_step<8, ColumnPair::kBytes>(tile.ahead + 4 * key, byte);
    const Span second_a(a.second()), second_b(b.second());
    sums.add(queries, 0, first_a, first_b);
    byte += ColumnPair::kBytes;
    if (byte >= end) {
      sums.add(queries, 1, second_a, second_b);
      break;
    }
    a = ColumnPair(rows, byte);
    b = ColumnPair(rows + 1, byte);
    first_a = Span(a.first());
    first_b = Span(b.first());
    sums.add(queries, 1, second_a, second_b);
  }
  SDPA_UNROLL for (int i = 0; i < kRows; ++i) twos[i] = sums.twos(i);
}

template <class Span, bool kHasBlocks, int kRows>
void multiply_columns(const CodeTile& tile, const KeyOperands& operands) {
  Floats twos[2][kRows];
  for (std::size_t half = 0; half < 2; ++half)
    multiply_eight_keys<Span, kHasBlocks>(tile, operands, 2 * half, twos[half]);
  prefetch_ends(tile, tile.values * 16 / Span::kValues);
  const KeyOperands to = operands;
  SDPA_UNROLL for (int i = 0; i < kRows; ++i)
      store_products<kHasBlocks>(join_twos(twos[0][i], twos[1][i]), to, i, 0);
}

SDPA_END_PATH
#endif
