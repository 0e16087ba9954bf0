// The steps of the online softmax on one vector, whatever its lanes stand for.
#pragma once

#include "kernels/cpu/common/dropout.h"
#include "kernels/cpu/flash/simd/exponential.h"
#include "kernels/cpu/flash/simd/words.h"
// It needs the target that the header above sets.
#include <hwy/contrib/math/math-inl.h>

SDPA_BEGIN_PATH

// How products of Q and K become scores. Where nothing is added to them they stay as they are, and
// the scale joins the multiplication that the exponential needs anyway.
class Scoring {
 public:
  explicit Scoring(const Problem& p)
      : rewrites_(p.softcap > 0 || (p.mask && p.mask.dtype != DType::boolean) ||
                  !(p.scale > 1e-20F && p.scale < 1e20F)),
        cap_(p.softcap),
        gain_(!rewrites_ ? 1 : p.scale / (cap_ > 0 ? cap_ : 1)),
        unit_(rewrites_ ? 1 : p.scale),
        per_unit_(1 / unit_),
        to_log2_(unit_ * kLog2e),
        slack_(kSlackBits / to_log2_) {}

  bool rewrites() const { return rewrites_; }
  float gain() const { return gain_; }
  bool caps() const { return cap_ > 0; }

  Floats linear(Floats product, Floats bias) const { return MulAdd(product, splat(gain_), bias); }

  // The tanh of the soft cap, and the score that it gives.
  Floats squash(Floats product) const {
    const Floats x = product * splat(gain_);
    return IfThenElse(IsNaN(x), x, hn::Tanh(kFloats, x));
  }
  Floats capped(Floats squashed, Floats bias) const { return MulAdd(squashed, splat(cap_), bias); }

  Floats natural(Floats score) const { return score * splat(unit_); }

  // What a score loses for each key of distance, under ALiBi with this slope.
  Floats decay(Floats slope) const { return slope * splat(per_unit_); }

  // exp(score - peak). Peaks start at the lowest finite value, so -infinity always gives 0.
  HWY_INLINE Floats weight(Floats score, Floats peak) const { return exp2(exponent(score, peak)); }
  HWY_INLINE Floats exponent(Floats score, Floats peak) const {
    return (score - peak) * splat(to_log2_);
  }

  // A peak need not be the greatest score, only near enough for weights not to overflow. Leaving it
  // behind spares nearly every rescaling of the sums after the first tile.
  bool outgrows(Floats score, Floats peak) const {
    return !AllFalse(kFloats, score > peak + splat(slack_));
  }

 private:
  static constexpr float kSlackBits = 8;

  bool rewrites_;
  float cap_, gain_, unit_, per_unit_, to_log2_, slack_;
};

struct Normalised {
  Floats factor;  // from weights to probabilities
  Floats log_sum_exp;
};

HWY_INLINE Normalised normalise(Floats natural_peak, Floats total) {
  const auto empty = total == Zero(kFloats);
  const Floats logarithm = IfThenElse(IsNaN(total), total, natural_peak + hn::Log(kFloats, total));
  return {IfThenZeroElse(empty, splat(1) / total), IfThenElse(empty, splat(kHidden), logarithm)};
}

inline Normalised normalise(Floats natural_peak, Floats total, Floats sink) {
  const Floats peak = Max(natural_peak, splat(kLowest));
  const Floats high = Max(peak, sink);
  const Floats shrink = exp2((peak - high) * splat(kLog2e));
  const Normalised done =
      normalise(high, MulAdd(total, shrink, exp2((sink - high) * splat(kLog2e))));
  return {done.factor * shrink, done.log_sum_exp};
}

// dropout_bits, a vector at a time. Lanes may differ in their streams, their keys, or both.
class Dropper {
 public:
  Dropper(float rate, Bits offsets, Bits twists, Bits keys)
      : counter_(offsets + keys * Set(kBits, kDropoutStep)),
        twists_(twists),
        threshold_(Set(kBits, dropout_threshold(rate))) {}

  // Which lanes are dropped; then moves on by `keys`.
  HWY_INLINE auto next_dropped(std::uint32_t keys) {
    Bits x = Xor(counter_, hn::ShiftRight<16>(counter_)) * Set(kBits, kDropoutMix[0]);
    x = Xor3(x, hn::ShiftRight<15>(x), twists_) * Set(kBits, kDropoutMix[1]);
    counter_ += Set(kBits, keys * kDropoutStep);
    return RebindMask(kFloats, x < threshold_);
  }

 private:
  Bits counter_, twists_, threshold_;
};

SDPA_END_PATH
