// From transposed products to the weights and their gradients. A thread's fragment has two keys for
// rows, and queries for columns.
#pragma once

#include "kernels/cuda/common/scores.cuh"
#include "kernels/cuda/flash/backward_memory.cuh"
#include "kernels/cuda/flash/mask_fragment.cuh"
#include "kernels/cuda/flash/softcap.cuh"

namespace sdpa::kernels::cuda::hopper {

// For one part of a step's rows.
template <BackwardShape S>
class KeySoftmax {
 public:
  static constexpr int kRows = S.part_rows();
  using Scores = float[kRows / 2];
  using Statistics = typename BackwardMemory<S>::Statistics;

  // `keys` is the first of the warp's.
  SDPA_DEVICE KeySoftmax(const BackwardParams& params, Corner keys, Lengths lengths, RowStep step,
                         int part, const Statistics& statistics)
      : params_(params),
        keys_(keys),
        lengths_(lengths),
        step_(step),
        first_(part * kRows),
        statistics_(statistics) {}

  // The products keep shared memory busy, so a load after them waits long. Where registers allow,
  // this one comes before.
  static constexpr bool kFetchesEarly = !S.general && kRows == kGroupRows;
  SDPA_DEVICE void fetch_lse() {
    each_column(statistics_.lse, [&](int i, float lse) { lse_[i] = lse; });
  }

  // P' from S', after fetch_lse.
  SDPA_DEVICE void recover_weights(Scores& s) const {
    const float factor = params_.problem.scale * kLog2e;
#pragma unroll
    for (int i = 0; i < kRows / 2; ++i) s[i] = fast_exp2(fmaf(s[i], factor, -lse_[i]));
    if (step_.is(Step::kEdge)) hide_edge(s);
  }

  // dS' from P' and dP'.
  SDPA_DEVICE void differentiate(const Scores& weights, Scores& grads) const {
    each_column(statistics_.dot,
                [&](int i, float dot) { grads[i] = weights[i] * (grads[i] - dot); });
  }

  // These two are for differentiate_general. They need no product, and so can run under them.
  SDPA_DEVICE void fetch_mask() {
    static_assert(kRows == PackedMask::kKeys);
    if (step_.is(Step::kMasked)) {
      const int patch = params_.mask.first_patch(keys_.batch, step_.head, keys_.row);
      shown_ = own_bits(params_.mask, patch + (step_.start + first_) / kRows);
    }
  }
  SDPA_DEVICE void draw() {
    if (params_.dropout) kept_ = draw_dropout();
  }

  // Both steps, under a mask, dropout, softcap and ALiBi. The dropout's scale of P' is the
  // caller's.
  SDPA_DEVICE void differentiate_general(Scores& s, Scores& grads) const {
    const Problem& p = params_.problem;
    if (params_.dropout) clear_unless(kept_, grads);
    each_column(statistics_.dot, [&](int i, float dot) {
      grads[i] = fmaf(grads[i], params_.dropout.scale(), -dot);
    });
    if (p.softcap != 0) {
      squash(s, p.scale, p.softcap);
#pragma unroll
      for (int i = 0; i < kRows / 2; ++i) grads[i] *= fmaf(-s[i], s[i], 1.0F);
    }
    const float factor = (p.softcap != 0 ? p.softcap : p.scale) * kLog2e;
    each_column(statistics_.lse, [&](int i, float lse) { s[i] = fmaf(s[i], factor, -lse); });
    if (p.alibi_slopes) {
      const int row = keys_.row - params_.rules.diagonal(lengths_, 0);  // whose diagonal is here
      const float slope = slope_of(p, step_.head) * kLog2e;
      add_alibi(s, step_.start + first_, {row + row_of(0), row + row_of(1)}, {slope, slope});
    }
#pragma unroll
    for (int i = 0; i < kRows / 2; ++i) s[i] = fast_exp2(s[i]);
    if (step_.is(Step::kMasked)) clear_unless(shown_, s);
    if (step_.is(Step::kEdge)) hide_edge(s);
#pragma unroll
    for (int i = 0; i < kRows / 2; ++i) grads[i] *= s[i];
    if (params_.dropout) clear_unless(kept_, s);
  }

 private:
  SDPA_DEVICE static void clear_unless(std::uint32_t bits, Scores& x) {
#pragma unroll
    for (int i = 0; i < kRows / 2; ++i) x[i] = (bits & 1U << i) != 0 ? x[i] : 0;
  }

  SDPA_DEVICE void hide_edge(Scores& weights) const {
    const KeyRange seeing[] = {rows_seeing(params_.rules, lengths_, keys_.row + row_of(0)),
                               rows_seeing(params_.rules, lengths_, keys_.row + row_of(1))};
    hide_outside(weights, step_.start + first_, seeing, 0, 0.0F);
  }

  // Calls `use(i, value)` with the value of each element's query.
  template <class Use>
  SDPA_DEVICE void each_column(const float* values, const Use& use) const {
#pragma unroll
    for (int i = 0; i < kRows / 2; i += 4) {
      const auto pair =
          reinterpret_cast<const float2&>(values[first_ + quad_column() + column_step(i)]);
      use(i, pair.x);
      use(i + 1, pair.y);
      use(i + 2, pair.x);
      use(i + 3, pair.y);
    }
  }

  // One draw serves two neighbouring keys, whose threads are 4 lanes apart. The even key's thread
  // draws for both in the even columns, the other in the odd ones, and they swap.
  SDPA_DEVICE std::uint32_t draw_dropout() const {
    constexpr std::uint32_t kEvenBits = 0x55555555;
    const int odd = row_of(0) % 2;
    const int key = keys_.row + row_of(0);
    const DropoutRow* rows = statistics_.dropout + first_ + quad_column() + odd;
    std::uint32_t own = 0;
#pragma unroll 4  // all 8 at once would spill
    for (int run = kRows / 8 - 1; run >= 0; --run) {
      const DropoutRow row = rows[8 * run];
      own <<= 4;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (params_.dropout.keeps(row, (key + 8 * half_of(i)) >> 1 << 1 | i % 2)) own |= 1U << i;
      }
    }
    const std::uint32_t other = __shfl_xor_sync(kWholeWarp, own, 4);
    return odd != 0 ? (other >> 1 & kEvenBits) | (own & ~kEvenBits)
                    : (own & kEvenBits) | (other << 1 & ~kEvenBits);
  }

  const BackwardParams& params_;
  Corner keys_;
  Lengths lengths_;
  RowStep step_;
  int first_;  // the part's first row, in the step
  const Statistics& statistics_;
  Scores lse_;                          // of each element's query
  std::uint32_t shown_ = 0, kept_ = 0;  // a bit for each element
};

}  // namespace sdpa::kernels::cuda::hopper
