// The product of a few rows of weights with a tile of V's codes that is read where it lies, with
// dims across the lanes. The sums of a run of dims stay in registers while the keys go by.
#pragma once

#include <new>

#include "kernels/cpu/flash/simd/code_tile.h"

SDPA_BEGIN_PATH

// Calls body(key, s, span) with each key's run of spans from `byte` on.
template <class Span, int kSpans, class Body>
HWY_INLINE void for_each_span(const CodeTile tile, std::size_t byte, const Body& body) {
  const auto start_of = [&](std::size_t key) SDPA_INLINE_LAMBDA {
    const auto* start = static_cast<const std::uint8_t*>(tile.rows[key]) + byte;
    asm("" : "+r"(start));  // or each load has an index, and takes two slots to issue
    return start;
  };
  constexpr int kBytes = kSpans * Span::kBytes;
  constexpr int kKeys = std::clamp(64 / kBytes, 1, kLanes / 2);  // to a prefetch
  if constexpr (Span::kStartsEarly) {
    static_assert(kSpans == 1);
    Span next(start_of(0));
    for (std::size_t key = 0; key < kDecodeKeys - 1; ++key) {
      const Span span = std::exchange(next, Span(start_of(key + 1)));
      prefetch_step<1, kBytes>(tile.ahead + key, byte);
      body(key, 0, span);
    }
    prefetch_step<1, kBytes>(tile.ahead + kDecodeKeys - 1, byte);
    body(kDecodeKeys - 1, 0, next);
  } else if constexpr (kSpans == 1 && HWY_TARGET == HWY_AVX2) {
    // So short a run gains from being written out, and then every span may as well start early.
    Span spans[] = {Span(start_of(0)), Span(start_of(1))};
    SDPA_UNROLL for (int key = 0; key < kDecodeKeys; ++key) {
      if (key % kKeys == 0) prefetch_step<kKeys, kBytes>(tile.ahead + key, byte);
      body(key, 0, spans[key % 2]);
      if (key + 2 < kDecodeKeys) new (spans + key % 2) Span(start_of(key + 2));
    }
  } else {
    for (std::size_t key = 0; key < kDecodeKeys; key += kKeys) {
      prefetch_step<kKeys, kBytes>(tile.ahead + key, byte);
      SDPA_UNROLL for (int j = 0; j < kKeys; ++j) {
        const std::uint8_t* const start = start_of(key + j);
        SDPA_UNROLL for (int s = 0; s < kSpans; ++s)
            body(key + j, s, Span(start + s * Span::kBytes));
      }
    }
  }
}

// The sums of a run over a tile. Without kHasBlocks, it all has the weights of its first value.
template <bool kHasBlocks, int kRows, int kVectors>
class RunSums {
 public:
  HWY_INLINE explicit RunSums(const float* weights) : weights_(weights) {
    SDPA_UNROLL for (auto& of_row : sums_) {
      SDPA_UNROLL for (Floats& sum : of_row) sum = Zero(kFloats);
    }
  }

  // Adds a key's vectors from `first` on. Those before them have just been added.
  template <int kCount>
  HWY_INLINE void add(std::size_t key, int first, const Floats (&values)[kCount]) {
    SDPA_UNROLL for (int i = 0; i < kRows; ++i) {
      SDPA_UNROLL for (int v = 0; v < kCount; ++v) {
        const int j = first + v, block = j * kLanes / kScaleBlock;
        if (j == 0 || (kHasBlocks && j * kLanes % kScaleBlock == 0))
          weight_[i] = splat(weights_[(block * kMostCodeRows + i) * kDecodeKeys + key]);
        sums_[i][j] = MulAdd(weight_[i], values[v], sums_[i][j]);
      }
    }
  }

  HWY_INLINE void add_to(const Matrix to) const {
    SDPA_UNROLL for (int i = 0; i < kRows; ++i) {
      SDPA_UNROLL for (int j = 0; j < kVectors; ++j)
          store(load(to.row(i) + j * kLanes) + sums_[i][j], to.row(i) + j * kLanes);
    }
  }

 private:
  const float* weights_;
  Floats weight_[kRows], sums_[kRows][kVectors];
};

template <class Span, bool kHasBlocks, int kSpans, int kRows>
HWY_INLINE void add_run(const CodeTile& tile, const ValueOperands& operands, std::size_t first) {
  RunSums<kHasBlocks, kRows, kSpans * Span::kVectors> sums(
      operands.weights + first / kScaleBlock * operands.block_step);
  const auto add = [&](std::size_t key, int s, const Span& span) SDPA_INLINE_LAMBDA {
    Floats values[Span::kVectors];
    SDPA_UNROLL for (int v = 0; v < Span::kVectors; ++v) values[v] = span.vector(v);
    sums.add(key, s * Span::kVectors, values);
  };
  for_each_span<Span, kSpans>(tile, first / (Span::kValues / Span::kBytes), add);
  sums.add_to(operands.sums.at(0, static_cast<int>(first)));
}

// Runs fill up to half of the registers, or else are one span.
template <class Span, int kRows>
inline constexpr int kRunSpans =
    std::max(std::min(kRegisters / 2 / kRows, kLanes == 8 ? 8 : 4) / Span::kVectors, 1);

template <class Span, bool kHasBlocks, int kRows>
void add_codes(const CodeTile& tile, const ValueOperands& operands) {
  constexpr int kSpans = kRunSpans<Span, kRows>, kRun = kSpans * Span::kValues;
  constexpr bool kLeavesSome = kSpans > 1 && kRun > kPadding;
  const int values = tile.values;
  int first = 0;
  for (; first + (kLeavesSome ? kPadding : 0) < values; first += kRun)
    add_run<Span, kHasBlocks, kSpans, kRows>(tile, operands, first);
  if constexpr (kLeavesSome) {
    static_assert(kRun == 2 * kPadding);
    if (first < values) add_run<Span, kHasBlocks, kSpans / 2, kRows>(tile, operands, first);
  }
  prefetch_ends(tile, values / (Span::kValues / Span::kBytes));
}

// For twice as many rows as the registers hold: the first half leaves its floats to the second.
template <class Span>
void add_codes_twice(const CodeTile& tile, const ValueOperands& operands) {
  static_assert(Span::kBytes == 64 && Span::kValues == 64);
  using Sums = RunSums<false, kCodeRows, Span::kVectors>;
  for (int first = 0, values = tile.values; first < values; first += Span::kValues) {
    Floats kept[kDecodeKeys][Span::kVectors];
    Sums early(operands.weights);
    const auto add = [&](std::size_t key, int /*s*/, const Span& span) SDPA_INLINE_LAMBDA {
      SDPA_UNROLL for (int v = 0; v < Span::kVectors; ++v) kept[key][v] = span.vector(v);
      early.add(key, 0, kept[key]);
    };
    for_each_span<Span, 1>(tile, first, add);
    early.add_to(operands.sums.at(0, first));
    Sums late(operands.weights + kCodeRows * kDecodeKeys);
    for (std::size_t key = 0; key < kDecodeKeys; ++key) late.add(key, 0, kept[key]);
    late.add_to(operands.sums.at(kCodeRows, first));
  }
}

SDPA_END_PATH
