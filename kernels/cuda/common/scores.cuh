// From products to scores, on a fragment whose rows are queries and whose columns are keys.
// In order: scale_scores or cap_scores, add_alibi, add_mask, hide_outside.
#pragma once

#include "kernels/cuda/common/fragment.cuh"
#include "kernels/cuda/common/plain_scores.h"
#include "kernels/cuda/common/ptx/math.cuh"

namespace sdpa::kernels::cuda {

template <int N>
SDPA_DEVICE void scale_scores(float (&s)[N], float scale) {
#pragma unroll
  for (int i = 0; i < N; ++i) s[i] *= scale;
}

// tanh to a few times 2^-24, which near 0 is many ulp.
SDPA_DEVICE float exponential_tanh(float x) {
  const float size = fmaf(-2.0F, fast_reciprocal(fast_exp2(2 * kLog2e * fabsf(x)) + 1.0F), 1.0F);
  return copysignf(size, x);
}

// tanh to a few ulp. tanh.approx is good to 2^-11 only, which a cap of 50 turns into 2% of a
// weight.
SDPA_DEVICE float precise_tanh(float x) {
  const float square = x * x;  // The Taylor series, where the other form would cancel.
  float series = fmaf(square, -1382.0F / 155925, 62.0F / 2835);
  series = fmaf(square, fmaf(square, fmaf(square, series, -17.0F / 315), 2.0F / 15), -1.0F / 3);
  const float large = exponential_tanh(x);
  return fabsf(x) < 0.35F ? fmaf(x * square, series, x) : large;
}

// softcap * tanh(scale * s / softcap)
template <int N>
SDPA_DEVICE void cap_scores(float (&s)[N], float scale, float softcap) {
  const float inner = scale * fast_reciprocal(softcap);
#pragma unroll
  for (int i = 0; i < N; ++i) s[i] = softcap * precise_tanh(s[i] * inner);
}

// Adds -slope * |diagonal - column|, with each half's own. Column 0 of the fragment is `first`.
template <int N>
SDPA_DEVICE void add_alibi(float (&s)[N], int first, const int (&diagonals)[2],
                           const float (&slopes)[2]) {
  const int own = first + quad_column();
  const float ahead[] = {static_cast<float>(diagonals[0] - own),
                         static_cast<float>(diagonals[1] - own)};
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const float distance = fabsf(ahead[half_of(i)] - static_cast<float>(column_step(i)));
    s[i] = fmaf(-slopes[half_of(i)], distance, s[i]);
  }
}

// 0 without ALiBi.
SDPA_DEVICE float slope_of(const Problem& p, int head) {
  return p.alibi_slopes ? __ldg(static_cast<const float*>(p.alibi_slopes.data) + head) : 0.0F;
}

// Hides the columns outside each half's range, but for the first `prefix`, before which no range
// ends. Column 0 of the fragment is `first`.
template <int N>
SDPA_DEVICE void hide_outside(float (&s)[N], int first, const KeyRange (&visible)[2],
                              int prefix = 0, float hidden = -kInfinity) {
  const int own = first + quad_column();
  const int shown = prefix > 0 ? prefix - own : 0;  // a constant where the prefix is a constant 0
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const KeyRange& range = visible[half_of(i)];
    const int step = column_step(i);
    if ((step >= shown && step < range.begin - own) || step >= range.end - own) s[i] = hidden;
  }
}

// A score under one element of a mask.
SDPA_DEVICE float masked(float score, std::uint8_t attend) {
  return attend != 0 ? score : -kInfinity;
}
template <class M>
SDPA_DEVICE float masked(float score, M bias) {
  return score + to_float(bias);
}

// All that with_mask_type tells apart. A backend that reads masks asserts that it lists no other.
inline constexpr DTypeSet kReadableMasks{DType::boolean, DType::fp32, DType::fp16, DType::bf16};

// Calls `body` with a value of the mask's element type.
template <class Body>
SDPA_DEVICE void with_mask_type(DType dtype, const Body& body) {
  if (dtype == DType::boolean) {
    body(std::uint8_t{});
  } else if (dtype == DType::bf16) {
    body(Bfloat{});
  } else if (dtype == DType::fp16) {
    body(Half{});
  } else {
    body(float{});
  }
}

// `rows` are each half's offsets in the mask, and must be those of real rows. Columns `stride`
// apart are read from `first` on; those from `columns` on repeat the last one, so hide them after.
template <int N>
SDPA_DEVICE void add_strided_mask(float (&s)[N], const Tensor& mask, const std::int64_t (&rows)[2],
                                  std::int64_t stride, int first, int columns) {
  with_mask_type(mask.dtype, [&]<class M>(M) {
    const M* data = static_cast<const M*>(mask.data);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const int column = min(first + quad_column() + column_step(i), columns - 1);
      s[i] = masked(s[i], data[rows[half_of(i)] + column * stride]);
    }
  });
}

// The same along keys, where rows[half] is mask.offset(batch, head, row) and `first` is even.
// Whole tiles of an aligned mask of bools or of T load two keys at a time.
template <class T, int N>
SDPA_DEVICE void add_mask(float (&s)[N], const Tensor& mask, const std::int64_t (&rows)[2],
                          int first, int seq_kv) {
  const auto add_pairs = [&]<class M>(M) {
    const M* data = static_cast<const M*>(mask.data) + first + quad_column();
#pragma unroll
    for (int i = 0; i < N; i += 2) {
      const auto pair = *reinterpret_cast<const Pair<M>*>(data + rows[half_of(i)] + column_step(i));
      s[i] = masked(s[i], pair.low);
      s[i + 1] = masked(s[i + 1], pair.high);
    }
  };
  const bool paired = mask.stride[3] == 1 && first + 2 * N <= seq_kv &&
                      ((mask.stride[0] | mask.stride[1] | mask.stride[2]) & 1) == 0;
  if (paired && mask.dtype == DType::boolean) {
    add_pairs(std::uint8_t{});
  } else if (paired && mask.dtype == kDTypeOf<T>) {
    add_pairs(T{});
  } else {
    add_strided_mask(s, mask, rows, mask.stride[3], first, seq_kv);
  }
}

}  // namespace sdpa::kernels::cuda
