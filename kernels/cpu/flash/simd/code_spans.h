// A span of a quantised row is what one step of a kernel loads, and turns into vectors in its
// registers. Each conversion is exact, and keeps NaN and infinity.
//
// A span has kValues values in kBytes bytes, and gives kVectors vectors. Vector v holds codes times
// gain(v), and element i of them all is value place(i). A kernel keeps its queries and sums in that
// order, so it never shuffles the cache.
#pragma once

#include <array>

#include "kernels/cpu/flash/simd/words.h"

SDPA_BEGIN_PATH

inline constexpr hn::ScalableTag<std::uint8_t> kOctets;
inline constexpr hn::ScalableTag<std::int16_t> kShorts;
using Shorts = decltype(Zero(kShorts));

// A code to each lane of `d`, with its sign.
template <class D>
HWY_INLINE auto load_signed(D d, const std::uint8_t* from) {
  return PromoteTo(d, load_part(hn::Rebind<std::int8_t, D>(), from, Whole{}));
}

struct PlainSpan {
  static constexpr int kVectors = 2, kValues = 2 * kLanes, kBytes = kValues;
  static constexpr bool kStartsEarly = false;  // a key ahead, because its constructor takes long
  static constexpr float gain(int /*vector*/) { return 1; }
  static constexpr int place(int i) { return i; }
};

struct Int8Span : PlainSpan {
  HWY_INLINE explicit Int8Span(const std::uint8_t* from) : codes(from) {}
  HWY_INLINE Floats vector(int index) const {
    return ConvertTo(kFloats, load_signed(kInts, codes + index * kLanes));
  }

  const std::uint8_t* codes;
};

// The low nibbles, and then the high ones.
struct Int4Span : PlainSpan {
  static constexpr int kBytes = kLanes;
  static constexpr float gain(int vector) { return vector == 0 ? 0x1p28F : 16; }
  static constexpr int place(int i) { return i % kLanes * 2 + i / kLanes; }

  HWY_INLINE explicit Int4Span(const std::uint8_t* from) : pairs(load_signed(kInts, from)) {}
  HWY_INLINE Floats vector(int index) const {
    if (index == 1) return ConvertTo(kFloats, And(pairs, Set(kInts, ~0xf)));
#if HWY_TARGET == HWY_AVX3
    const Floats low{_mm512_setr_ps(0, 1, 2, 3, 4, 5, 6, 7, -8, -7, -6, -5, -4, -3, -2, -1)};
    return Floats{_mm512_maskz_permutexvar_ps(0xffff, pairs.raw, (low * splat(gain(0))).raw)};
#else
    return ConvertTo(kFloats, hn::ShiftLeft<28>(pairs));
#endif
  }

  Ints pairs;
};

// fp8 goes by way of fp16. The processor widens its subnormals at full speed, while each product
// with a subnormal fp32 would take a hundred cycles. An e5m2 code is the high byte of an fp16. An
// e4m3 code lacks the exponent's highest bit, which is to be set only for NaN: the one code whose
// magnitude carries when it is raised by 1.
#if HWY_TARGET == HWY_AVX2

// The halves pass through memory, which saves a shuffle.
struct HalvesSpan : PlainSpan {
  HWY_INLINE explicit HalvesSpan(Shorts bits) {
    Store(BitCast(kOctets, bits), kOctets, halves);
    asm("" : "+m"(halves));
  }
  HWY_INLINE Floats vector(int index) const {
    return widen_fp16(BitCast(kHalves, Load(hn::Full128<std::uint8_t>(), halves + 16 * index)));
  }

  alignas(32) std::uint8_t halves[32];
};

struct E5m2Span : HalvesSpan {
  HWY_INLINE explicit E5m2Span(const std::uint8_t* from) : HalvesSpan(to_fp16(from)) {}
  HWY_INLINE static Shorts to_fp16(const std::uint8_t* from) {
    const Shorts high_bytes = Or(hn::ShiftLeft<8>(Iota(kShorts, 0)), Set(kShorts, 0x80));
    return TableLookupBytesOr0(LoadDup128(kOctets, from), high_bytes);
  }
};

struct E4m3Span : HalvesSpan {
  static constexpr float gain(int /*vector*/) { return 0x1p-8F; }

  HWY_INLINE explicit E4m3Span(const std::uint8_t* from) : HalvesSpan(to_fp16(from)) {}

  // A lane gets the code, and the sign bit of the code plus 1. One instruction shifts both by 7
  // bits and adds them, so that the copies of the sign in the exponent cancel unless they differ.
  HWY_INLINE static Shorts to_fp16(const std::uint8_t* from) {
    const Shorts twice =
        TableLookupBytes(LoadDup128(kOctets, from), Iota(kShorts, 0) * Set(kShorts, 0x101));
    const Shorts both = And(twice + Set(kShorts, 0x100), Set(kShorts, ~0x7f00));
    return Shorts{_mm256_maddubs_epi16(Set(kOctets, 0x80).raw, both.raw)};
  }
};

#else

struct E5m2Span : PlainSpan {
  HWY_INLINE explicit E5m2Span(const std::uint8_t* from) : codes(from) {}
  HWY_INLINE Floats vector(int index) const {
    const std::uint8_t* const from = codes + index * kLanes;
#if HWY_TARGET == HWY_AVX3
    const hn::Half<hn::ScalableTag<std::uint8_t>> bytes;
    const Halves high_bytes = Or(hn::ShiftLeft<8>(Iota(kHalves, 0)), Set(kHalves, 0x80));
    return widen_fp16(TableLookupBytesOr0(LoadDup128(bytes, from), high_bytes));
#else
    const hn::Rebind<std::uint8_t, decltype(kHalves)> bytes;
    return widen_fp16(hn::ShiftLeft<8>(PromoteTo(kHalves, LoadU(bytes, from))));
#endif
  }

  const std::uint8_t* codes;
};

struct E4m3Span : PlainSpan {
  static constexpr float gain(int /*vector*/) { return 0x1p-8F; }

  HWY_INLINE explicit E4m3Span(const std::uint8_t* from) {
    const auto bits = hn::ShiftLeft<7>(load_signed(kShorts, from));
    halves = Xor(bits, And(bits + Set(kShorts, 0x80), Set(kShorts, 0x4000)));
  }
  HWY_INLINE Floats vector(int index) const {
    const hn::Half<hn::ScalableTag<std::int16_t>> half;
    return widen_fp16(
        BitCast(kHalves, index == 0 ? LowerHalf(half, halves) : UpperHalf(half, halves)));
  }

  Shorts halves;
};

#endif

// Calls body(std::type_identity<Span>()) with the span that every processor has for the format.
template <class Body>
HWY_INLINE auto with_span(DType format, const Body& body) {
  static_assert(DTypeSet{DType::int8, DType::int4, DType::e4m3, DType::e5m2}.includes(kKvDTypes));
  if (format == DType::int8) return body(std::type_identity<Int8Span>());
  if (format == DType::int4) return body(std::type_identity<Int4Span>());
  if (format == DType::e4m3) return body(std::type_identity<E4m3Span>());
  return body(std::type_identity<E5m2Span>());
}

#if HWY_TARGET == HWY_AVX3

// With VBMI, fp8 becomes bf16 by looking up its two bytes. The gain makes the least normal code
// 1. Then two bits of the high byte and the code's low four decide the low byte, which so needs
// only a short table. In e4m3, NaN shares its low byte with 1.875.
struct Fp8Tables {
  std::uint8_t high[128], low[64];
  float gain;
};

template <int kFractionBits, int kHighestCode>
alignas(64) inline constexpr Fp8Tables kFp8Tables = [] {
  constexpr int kOne = 1 << kFractionBits, kBias = 64 / kOne - 1;
  Fp8Tables tables{.gain = 1 << (kBias - 1)};
  for (int code = 0; code < 128; ++code) {
    const int exponent = code / kOne, fraction = code % kOne;
    const std::int64_t steps =
        exponent == 0 ? code : std::int64_t{kOne + fraction} << (exponent - 1);
    std::uint32_t bits = std::bit_cast<std::uint32_t>(static_cast<float>(steps) / kOne) >> 16;
    if (code > kHighestCode) bits = fraction == 0 ? 0x7f80 : 0x7ff0;
    tables.high[code] = bits >> 8;
    tables.low[(bits >> 8 & 0x30) | code % 16] = bits & 0xff;
  }
  return tables;
}();

template <const Fp8Tables& kTables>
struct TableSpan {
  static constexpr int kVectors = 4, kValues = 4 * kLanes, kBytes = kValues;
  static constexpr bool kStartsEarly = true;
  static constexpr float gain(int /*vector*/) { return kTables.gain; }
  static constexpr int place(int i) {
    const int vector = i / kLanes, lane = i % kLanes;
    return lane / 4 * 16 + vector / 2 * 8 + lane % 4 * 2 + vector % 2;
  }

  HWY_INLINE explicit TableSpan(const std::uint8_t* from) : TableSpan(LoadU(kOctets, from).raw) {}

  // The instructions are written out, since the path's other code must run without them.
  HWY_INLINE explicit TableSpan(__m512i codes) {
    __m512i high = codes, low;
    asm("vpermi2b %2, %1, %0"
        : "+v"(high)
        : "v"(Load(kOctets, kTables.high).raw), "v"(Load(kOctets, kTables.high + 64).raw));
    high = select(0x80, codes, high);
    asm("vpermb %2, %1, %0"
        : "=v"(low)
        : "v"(select(0xf0, high, codes)), "v"(Load(kOctets, kTables.low).raw));
    pairs[0] = Bits{_mm512_unpacklo_epi8(low, high)};
    pairs[1] = Bits{_mm512_unpackhi_epi8(low, high)};
  }
  HWY_INLINE Floats vector(int index) const {
    const Bits pair = pairs[index / 2];
    return BitCast(kFloats,
                   index % 2 == 0 ? hn::ShiftLeft<16>(pair) : And(pair, Set(kBits, 0xffff0000)));
  }

  // These bits of each byte from the first vector, and the others from the second.
  HWY_INLINE static __m512i select(std::uint8_t bits, __m512i first, __m512i second) {
    return _mm512_ternarylogic_epi32(second, first, Set(kOctets, bits).raw, 0xd8);
  }

  Bits pairs[2];
};

// For block32: the first two vectors hold the first block.
template <class Span>
struct InBlocks : Span {
  static constexpr int place(int i) {
    return i / kScaleBlock * kScaleBlock + i % kLanes * 2 + i / kLanes % 2;
  }

  HWY_INLINE explicit InBlocks(const std::uint8_t* from)
      : Span(_mm512_maskz_permutexvar_epi64(0xff, _mm512_setr_epi64(0, 4, 1, 5, 2, 6, 3, 7),
                                            LoadU(kOctets, from).raw)) {}
};

using E4m3TableSpan = TableSpan<kFp8Tables<3, 0x7e>>;
using E5m2TableSpan = TableSpan<kFp8Tables<2, 0x7b>>;

#endif

HWY_INLINE Floats multiply_lanes(Floats a, Floats b) { return a * b; }
HWY_INLINE Floats multiply_lanes(Floats a, Floats b, Floats sum) { return MulAdd(a, b, sum); }

#if HWY_TARGET == HWY_AVX2

// Spans of 16-bit integers, two to a lane. Their products take half as many instructions.
struct Int8Shorts : PlainSpan {
  static constexpr int kVectors = 1;

  HWY_INLINE explicit Int8Shorts(const std::uint8_t* from) : codes(load_signed(kShorts, from)) {}
  HWY_INLINE Ints vector(int) const { return BitCast(kInts, codes); }

  Shorts codes;
};

struct Int4Shorts : PlainSpan {
  static constexpr int kValues = 4 * kLanes;
  static constexpr int place(int i) { return i % kBytes * 2 + i / kBytes; }

  HWY_INLINE explicit Int4Shorts(const std::uint8_t* from) : pairs(load_signed(kShorts, from)) {}
  HWY_INLINE Ints vector(int index) const {
    return BitCast(kInts, index == 1 ? hn::ShiftRight<4>(pairs)
                                     : hn::ShiftRight<12>(hn::ShiftLeft<12>(pairs)));
  }

  Shorts pairs;
};

HWY_INLINE Ints multiply_lanes(Ints a, Ints b) { return Ints{_mm256_madd_epi16(a.raw, b.raw)}; }
HWY_INLINE Ints multiply_lanes(Ints a, Ints b, Ints sum) { return sum + multiply_lanes(a, b); }

#elif HWY_TARGET == HWY_AVX3

HWY_INLINE Ints multiply_lanes(Ints a, Ints b) { return Ints{_mm512_madd_epi16(a.raw, b.raw)}; }
HWY_INLINE Ints multiply_lanes(Ints a, Ints b, Ints sum) { return sum + multiply_lanes(a, b); }

#endif

SDPA_END_PATH
