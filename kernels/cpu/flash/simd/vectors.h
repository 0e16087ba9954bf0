// Vectors of floats: loads and stores of every element type, and transposition.
#pragma once

#include <algorithm>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#include "kernels/cpu/common/rows.h"
#include "kernels/cpu/flash/job.h"
#include "kernels/cpu/flash/simd/target.h"

SDPA_BEGIN_PATH

namespace hn = hwy::HWY_NAMESPACE;

using Fp16 = hwy::float16_t;
using Bf16 = hwy::bfloat16_t;

inline constexpr int kLanes = HWY_LANES(float);
inline constexpr int kRegisters = HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_SSSE3 ? 16 : 32;
inline constexpr hn::ScalableTag<float> kFloats;
inline constexpr hn::ScalableTag<std::int32_t> kInts;
inline constexpr hn::ScalableTag<std::uint32_t> kBits;
inline constexpr hn::Rebind<std::uint16_t, hn::ScalableTag<float>> kHalves;

using Floats = decltype(Zero(kFloats));
using Ints = decltype(Zero(kInts));
using Bits = decltype(Zero(kBits));

inline constexpr float kHidden = -std::numeric_limits<float>::infinity();
inline constexpr float kLowest = std::numeric_limits<float>::lowest();
inline constexpr float kLog2e = 1.44269504F;

HWY_INLINE Floats splat(float value) { return Set(kFloats, value); }
HWY_INLINE Floats load(const float* from) { return LoadU(kFloats, from); }
HWY_INLINE void store(Floats value, float* to) { StoreU(value, kFloats, to); }

HWY_INLINE bool any_bit(Floats bits) {
  return !AllTrue(kBits, BitCast(kBits, bits) == Zero(kBits));
}
HWY_INLINE void prefetch_to_l2(const void* address) { __builtin_prefetch(address, 0, 2); }

// The `part` of a vector to load or store is either Whole or a count of leading lanes.
struct Whole {};

// Calls body(first, part) on each run of `step` among `count` elements.
template <class Body>
HWY_INLINE void for_each_chunk(int count, int step, const Body& body) {
  int first = 0;
  for (; first + step <= count; first += step) body(first, Whole{});
  if (first < count) body(first, count - first);
}

template <class D>
HWY_INLINE auto load_part(D d, const void* from, Whole) {
  return LoadU(d, static_cast<const hn::TFromD<D>*>(from));
}

template <class D>
HWY_INLINE auto load_part(D d, const void* from, int count) {
#if HWY_TARGET == HWY_AVX3
  return MaskedLoad(FirstN(d, count), d, static_cast<const hn::TFromD<D>*>(from));
#else
  hn::TFromD<D> lanes[MaxLanes(d)] = {};
  std::memcpy(lanes, from, count * sizeof lanes[0]);
  return LoadU(d, lanes);
#endif
}

template <class D>
HWY_INLINE void store_part(hn::Vec<D> value, D d, void* to, Whole) {
  StoreU(value, d, static_cast<hn::TFromD<D>*>(to));
}

template <class D>
HWY_INLINE void store_part(hn::Vec<D> value, D d, void* to, int count) {
#if HWY_TARGET == HWY_AVX3
  BlendedStore(value, FirstN(d, count), d, static_cast<hn::TFromD<D>*>(to));
#else
  hn::TFromD<D> lanes[MaxLanes(d)];
  StoreU(value, d, lanes);
  std::memcpy(to, lanes, count * sizeof lanes[0]);
#endif
}

using Halves = decltype(Zero(kHalves));

// Without F16C, Highway's conversions truncate and know no infinity.
#if HWY_TARGET == HWY_SSSE3
inline Floats widen_fp16(Halves halves) {
  std::uint16_t bits[kLanes];
  float values[kLanes];
  StoreU(halves, kHalves, bits);
  for (int i = 0; i < kLanes; ++i) values[i] = from_fp16(bits[i]);
  return load(values);
}

inline Halves narrow_fp16(Floats floats) {
  std::uint16_t bits[kLanes];
  float values[kLanes];
  store(floats, values);
  for (int i = 0; i < kLanes; ++i) bits[i] = to_fp16(values[i]);
  return LoadU(kHalves, bits);
}
#else
HWY_INLINE Floats widen_fp16(Halves halves) {
  return PromoteTo(kFloats, BitCast(hn::Rebind<Fp16, decltype(kHalves)>(), halves));
}

HWY_INLINE Halves narrow_fp16(Floats floats) {
  return BitCast(kHalves, DemoteTo(hn::Rebind<Fp16, decltype(kHalves)>(), floats));
}
#endif

// Rounds to nearest even, where Highway truncates.
HWY_INLINE Halves narrow_bf16(Floats floats) {
#ifdef SDPA_BF16_PAIRS
  return Halves{reinterpret_cast<__m256i>(_mm512_cvtneps_pbh(floats.raw))};
#else
  const Bits bits = BitCast(kBits, floats);
  const Bits rounded = bits + Set(kBits, 0x7fff) + And(hn::ShiftRight<16>(bits), Set(kBits, 1));
  const Bits kept = IfThenElse(RebindMask(kBits, IsNaN(floats)), Set(kBits, 0x7fc00000), rounded);
  return DemoteTo(kHalves, BitCast(kInts, hn::ShiftRight<16>(kept)));
#endif
}

// A bool gives what it adds to a score: 0 or -infinity.
template <class T, class Part>
HWY_INLINE Floats load_floats(const T* from, Part part) {
  if constexpr (std::is_same_v<T, float>) {
    return load_part(kFloats, from, part);
  } else if constexpr (std::is_same_v<T, Fp16>) {
    return widen_fp16(load_part(kHalves, from, part));
  } else if constexpr (std::is_same_v<T, Bf16>) {
    return BitCast(kFloats, hn::ShiftLeft<16>(PromoteTo(kBits, load_part(kHalves, from, part))));
  } else {
    static_assert(std::is_same_v<T, std::uint8_t>);
    const hn::Rebind<std::uint8_t, hn::ScalableTag<float>> bytes;
    const Bits attends = PromoteTo(kBits, load_part(bytes, from, part));
    return IfThenElseZero(RebindMask(kFloats, attends == Zero(kBits)), splat(kHidden));
  }
}

template <class T, class Part>
HWY_INLINE void store_floats(Floats floats, T* to, Part part) {
  if constexpr (std::is_same_v<T, float>) {
    store_part(floats, kFloats, to, part);
  } else {
    static_assert(std::is_same_v<T, Fp16> || std::is_same_v<T, Bf16>);
    store_part(std::is_same_v<T, Fp16> ? narrow_fp16(floats) : narrow_bf16(floats), kHalves, to,
               part);
  }
}

// Calls body(T{}) with the element type of a floating-point tensor.
template <class Body>
HWY_INLINE void with_float_type(DType dtype, const Body& body) {
  constexpr DTypeSet kHandled{DType::fp32, DType::fp16, DType::bf16};
  static_assert(kHandled.includes(kDTypes.without(DType::e4m3)) &&
                kHandled.includes(kMaskDTypes.without(DType::boolean)));
  if (dtype == DType::fp32) {
    body(float{});
  } else if (dtype == DType::fp16) {
    body(Fp16{});
  } else {
    body(Bf16{});
  }
}

struct Pair {
  Floats first, second;
};

// One round of a transposition, on rows kApart from each other. Narrow vectors have no fast
// shuffle of any lanes, so they move lanes within 128 bits, then pairs of lanes, then halves.
template <int kApart>
HWY_INLINE Pair exchange(Floats low, Floats high) {
  if constexpr (kLanes == 16) {
    return {ConcatEven(kFloats, high, low), ConcatOdd(kFloats, high, low)};
  } else if constexpr (kApart == 4) {
    return {ConcatLowerLower(kFloats, high, low), ConcatUpperUpper(kFloats, high, low)};
  } else {
    return {InterleaveLower(kFloats, low, high), InterleaveUpper(kFloats, low, high)};
  }
}

template <int kApart>
HWY_INLINE void exchange_all(Floats (&square)[kLanes]) {
  SDPA_UNROLL for (int i = 0; kApart < kLanes && i < kLanes; ++i) {
    if ((i & kApart) != 0) continue;
    const Pair pair = exchange<kApart>(square[i], square[i + kApart]);
    square[i] = pair.first;
    square[i + kApart] = pair.second;
  }
}

// Calls sink(i, column i) for the square whose row i is source(i).
template <class Source, class Sink>
HWY_INLINE void transpose(const Source& source, const Sink& sink) {
  Floats square[kLanes];
  SDPA_UNROLL for (int i = 0; i < kLanes; ++i) square[i] = source(i);
  if constexpr (kLanes == 16) {
    exchange_all<1>(square);
    exchange_all<2>(square);
    exchange_all<4>(square);
    exchange_all<8>(square);
  } else {
    exchange_all<2>(square);
    exchange_all<1>(square);
    exchange_all<4>(square);
  }
  SDPA_UNROLL for (int i = 0; i < kLanes; ++i) sink(i, square[i]);
}

// Or the compiler would load it again for each use, and the loads would outlast the arithmetic.
HWY_INLINE void keep_in_register([[maybe_unused]] Floats& x) {
#ifdef __x86_64__
  asm("" : "+v"(x.raw));
#endif
}

// Has `x` computed at this point. Otherwise the compiler regroups sums, and runs out of registers.
template <class Vector>
HWY_INLINE Vector in_turn(Vector x) {
#ifdef __x86_64__
  asm volatile("" : "+v"(x.raw));
#endif
  return x;
}

// The two steps of sum_fours.
template <class Vector>
HWY_INLINE Vector sum_twos(Vector a, Vector b) {
  const hn::DFromV<Vector> tag;
  return InterleaveLower(tag, a, b) + InterleaveUpper(tag, a, b);
}

HWY_INLINE Floats join_twos(Floats first, Floats second) {
  const hn::ScalableTag<std::uint64_t> pairs;
  const auto ab = BitCast(pairs, first), cd = BitCast(pairs, second);
  return BitCast(kFloats, InterleaveLower(pairs, ab, cd)) +
         BitCast(kFloats, InterleaveUpper(pairs, ab, cd));
}

// Each 128 bits of the result hold the sums of the same 128 bits of a, b, c and d.
HWY_INLINE Floats sum_fours(Floats a, Floats b, Floats c, Floats d) {
  const Floats ab = sum_twos(a, b), cd = sum_twos(c, d);
  return join_twos(ab, cd);
}

// Finishes kLanes sums, from the results of sum_fours that `fours(i)` gives.
template <class Fours>
HWY_INLINE Floats sum_blocks(const Fours& fours) {
#if HWY_TARGET == HWY_AVX3
  const auto fold = [](Floats a, Floats b) SDPA_INLINE_LAMBDA {
    return Floats{_mm512_maskz_shuffle_f32x4(0xffff, a.raw, b.raw, 0x88)} +
           Floats{_mm512_maskz_shuffle_f32x4(0xffff, a.raw, b.raw, 0xdd)};
  };
  return fold(fold(fours(0), fours(1)), fold(fours(2), fours(3)));
#elif HWY_TARGET == HWY_AVX2
  const Pair halves = exchange<4>(fours(0), fours(1));
  return halves.first + halves.second;
#else
  return fours(0);
#endif
}

// Lane i of the result is the sum of the lanes of vector i.
HWY_INLINE Floats sum_each(const float* vectors) {
  return sum_blocks([=](int i) SDPA_INLINE_LAMBDA {
    const float* four = vectors + 4 * i * kLanes;
    return sum_fours(load(four), load(four + kLanes), load(four + 2 * kLanes),
                     load(four + 3 * kLanes));
  });
}

// Hands out a thread's scratch memory in whole cache lines. Without memory it only counts.
class Arena {
 public:
  explicit Arena(float* memory = nullptr) : memory_(memory) {}

  template <class T = float>
  T* take(std::int64_t count) {
    void* first = memory_ == nullptr ? nullptr : memory_ + used_;
    used_ += round_up(count * sizeof(T), 64) / sizeof(float);
    return static_cast<T*>(first);
  }
  // Goes on at the line that has the same place in its page as `address`.
  void align_with(std::uintptr_t address) {
    constexpr std::size_t kPage = 4096;
    const auto next = reinterpret_cast<std::uintptr_t>(memory_) + used_ * sizeof(float);
    take<char>(memory_ == nullptr ? kPage : (address - next) % kPage);
  }
  std::size_t used() const { return used_; }

 private:
  float* memory_;
  std::size_t used_ = 0;
};

SDPA_END_PATH
