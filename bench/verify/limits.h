// How far rounding can take a correct kernel's row from the reference, and how far it takes an
// honest kernel's on average. docs/method.md derives both.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "bench/problem/inputs.h"

namespace sdpa {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kFp32Roundoff = 0x1p-24;
// Roundings to the case's type: of the weights, of their sum, and of the result.
inline constexpr double kRoundings = 3;
inline constexpr double kScoreRoundings = 4;
// Independent errors add in squares; their sum stays within so many times that root.
inline constexpr double kDeviations = 4;
// A score this large has lost its own value to a mask's lowest one, even in float64.
inline constexpr double kAbsorbed = 1e30;

// The sizes of the terms of a sum.
struct Terms {
  double sum = 0;
  double squares = 0;

  void add(double size) {
    sum += size;
    squares += size * size;
  }
  void add(const Terms& other) {
    sum += other.sum;
    squares += other.squares;
  }
  // What the sum's error is proportional to: never its own norm alone, which cancellation can make
  // tiny. `common` is the part that an error shared by all terms would scale.
  double spread(double common) const {
    return std::min(sum, kDeviations * (std::sqrt(squares) + common));
  }
};

// What a score's rounding is proportional to. `bound` holds for every partial sum of a row's dot
// products. One large term makes all later additions round at the size of `top`, the best score.
inline double score_reach(const Case& c, double bound, double top) {
  return bound + std::sqrt(c.head_dim) / 2 * std::min(std::abs(top), bound);
}

// The hardware's table has 11 good bits, which is enough for a type that has no more.
inline bool may_take_tanh_from_table(const Case& c) {
  return unit_roundoff(output_dtype_of(c)) >= 0x1p-11;
}

// The relative error of a row's weights.
inline double weight_error(const Case& c, double reach) {
  const double table = may_take_tanh_from_table(c) ? 0x1p-11 * std::min(reach, c.softcap) : 0;
  return kRoundings * unit_roundoff(output_dtype_of(c)) + table +
         kScoreRoundings * kFp32Roundoff * (1 + reach + c.softcap);
}

// Tensor cores truncate as they add, so a long fp32 sum drifts in one direction.
inline double accumulation_error(double terms) {
  return kFp32Roundoff * std::min(terms / 2, 2048.0);
}

// Under ALiBi most weights of a long row vanish, and a kernel may leave out those below this.
inline constexpr double kVanishingWeight = 0x1p-40;

inline double underflow_error(DType dtype) { return kRoundings * format_of(dtype).underflow; }

// The root mean square of a rounding's relative error, over its largest.
inline constexpr double kRmsRounding = 0.425;

// The root mean square of the relative error in an honest kernel's weights. It rounds them once to
// the case's type, and takes their scores in fp32.
inline double weight_noise(const Case& c, double reach, double top) {
  const double table =
      may_take_tanh_from_table(c) ? 0x1p-12 * std::min(1 + std::abs(top), c.softcap) : 0;
  return std::hypot(kRmsRounding * unit_roundoff(output_dtype_of(c)), table,
                    kFp32Roundoff * (4 + reach + c.softcap));
}

inline double accumulation_noise(double terms) { return accumulation_error(terms) / 3; }

// How many times an honest kernel's error so many rows may have. Few values can be unlucky
// together.
// Kernels round a gradient's partial sums to the case's type: for each query head, or each block.
inline double honest_multiple(Role role, double rows, double width) {
  return (is_gradient(role) ? 4 : 2.5) * (1 + 0.5 / std::sqrt(rows) + 1 / std::sqrt(width));
}

// A declared accuracy is modelled as rounding Q, K, V and the weights, which leaves nothing for the
// multiple to allow for. So only this share of that error counts, and a row may have some times
// all.
inline constexpr double kLossShare = 0.4;
inline constexpr double kLossDeviations = 6 / kLossShare;

}  // namespace sdpa
