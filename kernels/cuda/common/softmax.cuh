// The online softmax of a thread's two rows.
#pragma once

#include <climits>

#include "kernels/cuda/common/fragment.cuh"
#include "kernels/cuda/common/ptx/math.cuh"

namespace sdpa::kernels::cuda {

// What to subtract from a row whose largest score is `top`: -inf less -inf would be NaN.
SDPA_DEVICE float finite_or_zero(float top) { return top == -kInfinity ? 0.0F : top; }

// A row over some of its keys: their weights are exp(score - top), and add up to `sum`.
struct alignas(8) RowTotal {
  float top = -kInfinity;
  float sum = 0;

  // What the weights of `part`, one of those merged into this, are multiplied by.
  SDPA_DEVICE float weight_of(const RowTotal& part) const {
    return fast_exp2((part.top - finite_or_zero(top)) * kLog2e);
  }
  // A sink is merged as {logit, 1}.
  SDPA_DEVICE RowTotal merged(const RowTotal& other) const {
    RowTotal both{fmaxf(top, other.top)};
    both.sum = sum * both.weight_of(*this) + other.sum * both.weight_of(other);
    return both;
  }
  // 0 for a row that saw no key.
  SDPA_DEVICE float inverse() const { return sum == 0 ? 0.0F : fast_reciprocal(sum); }
  SDPA_DEVICE float log_sum_exp() const { return top + logf(sum); }
  // What rounding took from log_sum_exp. Under a mask of the lowest finite value that is all of
  // log(sum), without which the backward pass would give every key a weight of 1.
  SDPA_DEVICE float residue() const { return sum == 0 ? 0.0F : top - log_sum_exp() + logf(sum); }
};

// A score is `unit` times a fragment's element. `unit` is positive and the same in every call: the
// scale where has_plain_scores, and 1 where the elements are scores already.
struct OnlineSoftmax {
  float top[2] = {-kInfinity, -kInfinity};  // the largest element so far
  float sum[2] = {};                        // of this thread's columns

  // Turns `s` into weights, and gives what the earlier tiles' output is to be multiplied by.
  // `Fused` saves an instruction an element, but suits only scores well below 2^24 in size, which
  // rules out additive masks. Keep to one form for a row. With `Slack`, `top` stays until a weight
  // would pass 2^Slack, so that `rescale` is exactly 1 nearly always.
  template <bool Fused, int Slack = 0, int N>
  SDPA_DEVICE void update(float (&s)[N], float unit, float (&rescale)[2]) {
    raise_top<Fused, Slack>(s, unit, rescale);
    exponentiate<Fused>(s, unit);
  }

  // Whether raise_top could change any of the warp's rows, at half the cost and with no shuffle.
  // Hopper compares three integers at once. Against a limit that is not negative, floats compare as
  // their bits do.
  template <int Slack, int N>
  SDPA_DEVICE bool may_rise(const float (&s)[N], float unit) const {
    const float margin = Slack * fast_reciprocal(unit * kLog2e);
    bool rises = false;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      int most[2] = {INT_MIN, INT_MIN};
#pragma unroll
      for (int i = 2 * half; i < N; i += 4) {
        int& chain = most[i / 4 % 2];
        chain = max(chain, max(__float_as_int(s[i]), __float_as_int(s[i + 1])));
      }
      const float limit = top[half] + margin;
      rises |= !(limit >= 0);
      rises |= max(most[0], most[1]) >= __float_as_int(limit);
    }
    return __any_sync(kWholeWarp, rises);
  }

  // The two halves of update.
  template <bool Fused, int Slack, int N>
  SDPA_DEVICE void raise_top(const float (&s)[N], float unit, float (&rescale)[2]) {
    const float factor = unit * kLog2e;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float most = top[half];
#pragma unroll
      for (int i = 2 * half; i < N; i += 4) most = fmaxf(most, fmaxf(s[i], s[i + 1]));
      most = quad_max(most);
      if (Slack > 0 && (most - top[half]) * factor <= Slack) most = top[half];
      const float shift = shift_for<Fused>(most, factor);
      rescale[half] =
          fast_exp2(Fused ? __fmul_rn(top[half], factor) - shift : (top[half] - shift) * factor);
      top[half] = most;
      sum[half] *= rescale[half];
    }
  }

  template <bool Fused, int N>
  SDPA_DEVICE void exponentiate(float (&s)[N], float unit) {
    const float factor = unit * kLog2e;
    const float shift[] = {shift_for<Fused>(top[0], factor), shift_for<Fused>(top[1], factor)};
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const float by = shift[half_of(i)];
      s[i] = fast_exp2(Fused ? fmaf(s[i], factor, -by) : (s[i] - by) * factor);
      sum[half_of(i)] += s[i];
    }
  }

  // The whole warp calls this. Fused into weight_of's subtraction, the product would leave its
  // rounding error where 0 is due, and with large scores a weight far from 1.
  SDPA_DEVICE RowTotal total(int half, float unit) const {
    return {__fmul_rn(top[half], unit), quad_sum(sum[half])};
  }

  template <bool Fused>
  SDPA_DEVICE static float shift_for(float most, float factor) {
    return Fused ? __fmul_rn(finite_or_zero(most), factor) : finite_or_zero(most);
  }
};

}  // namespace sdpa::kernels::cuda
