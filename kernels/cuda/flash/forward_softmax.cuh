// From a step's products to its weights, for a thread's two rows.
#pragma once

#include "kernels/cuda/common/scores.cuh"
#include "kernels/cuda/common/softmax.cuh"
#include "kernels/cuda/flash/forward_memory.cuh"
#include "kernels/cuda/flash/mask_fragment.cuh"

namespace sdpa::kernels::cuda::hopper {

template <class T, ForwardShape S>
class RowSoftmax {
 public:
  using Mask = MaskFragment<S.keys>;

  // `warp` counts from the block's first consumer.
  SDPA_DEVICE RowSoftmax(const ForwardParams& params, int warp) : params_(params), warp_(warp) {}

  SDPA_DEVICE int warp_row(const RowTile& tile) const {
    return tile.group_row(warp_ / kGroupWarps) + warp_ % kGroupWarps * kWarpRows;
  }

  SDPA_DEVICE void begin(const RowTile& tile) {
    softmax_ = {};
    if constexpr (S.general) {
      const int row = warp_row(tile);
      first_patch_ = params_.mask.first_patch(tile.batch, tile.head, row);
      slope_ = slope_of(params_.problem, tile.head) * params_.slope_factor;
      if (!params_.dropout) return;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        dropout_[half] = params_.dropout.row(tile.batch, tile.head, row + row_of(half));
      }
    }
  }

  SDPA_DEVICE void fetch(Mask& mask, Step step) const {
    if (!S.general || !step.is(Step::kMasked)) return;
    const int patch = first_patch_ + step.start / PackedMask::kKeys;
    if (params_.mask.bits != nullptr) {
      mask.fetch_bits(params_.mask, patch);
    } else {
      mask.fetch_biases(params_.mask, patch);
    }
  }

  // Turns products into scores. Returns whether `rescale` is set, for the output so far.
  SDPA_DEVICE bool score(float (&s)[S.keys / 2], float (&rescale)[2], const RowTile& tile,
                         Step step, const Mask& mask) {
    if constexpr (S.general) make_scores(s, tile, step, mask);
    if (step.is(Step::kEdge)) hide_edge(s, tile.lengths, warp_row(tile), step.start);
    if (S.lazy && !softmax_.may_rise<kSlack>(s, unit())) return false;
    if (scales()) {
      softmax_.raise_top<true, kSlack>(s, gain(), rescale);
    } else {
      softmax_.raise_top<false, kSlack>(s, 1, rescale);
    }
    return true;
  }

  // Turns scores into weights.
  SDPA_DEVICE void weigh(float (&s)[S.keys / 2], Step step) {
    if (scales()) {
      softmax_.exponentiate<true>(s, gain());
    } else {
      softmax_.exponentiate<false>(s, 1);
    }
    if (S.general && params_.dropout) params_.dropout.apply(s, step.start, dropout_);
  }

  // Writes the log-sum-exp, and gives what the finished output is to be multiplied by.
  SDPA_DEVICE void end(const RowTile& tile, float (&normaliser)[2]) const {
    const Problem& p = params_.problem;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      RowTotal total = softmax_.total(half, unit());
      if constexpr (S.general) total.top += params_.softcap.offset();
      normaliser[half] = S.general ? params_.dropout.scale() : 1;
      if (p.sinks) {
        const RowTotal keys = total;
        total = keys.merged({static_cast<const float*>(p.sinks.data)[tile.head], 1});
        normaliser[half] *= total.weight_of(keys);
      }
      normaliser[half] *= total.inverse();
      const int row = warp_row(tile) + row_of(half);
      if (p.lse && quad_column() == 0 && row < tile.lengths.seq_q) {
        *p.lse.row<float>(tile.batch, tile.head, row) = total.log_sum_exp();
      }
    }
  }

 private:
  static constexpr int kSlack = S.lazy ? 8 : 0;

  SDPA_DEVICE bool scales() const { return !S.general || params_.gain_in_softmax; }
  SDPA_DEVICE float gain() const {
    return S.general ? params_.softcap.gain() : params_.problem.scale;
  }
  SDPA_DEVICE float unit() const { return scales() ? gain() : 1; }

  SDPA_DEVICE void hide_edge(float (&s)[S.keys / 2], Lengths lengths, int row, int key) const {
    const KeyRules& rules = params_.rules;
    if (!rules.hides_earlier()) {  // one comparison an element
      hide_outside(s, 0,
                   {{0, rules.keys(lengths, row + row_of(0)).end - key},
                    {0, rules.keys(lengths, row + row_of(1)).end - key}});
    } else {
      hide_outside(s, key,
                   {rules.keys(lengths, row + row_of(0)), rules.keys(lengths, row + row_of(1))},
                   S.general ? rules.prefix() : 0);
    }
  }

  SDPA_DEVICE void make_scores(float (&s)[S.keys / 2], const RowTile& tile, Step step,
                               const Mask& mask) const {
    const bool additive = params_.mask.bits == nullptr;
    params_.softcap.apply(s);
    if (step.is(Step::kMasked) && additive) {
      mask.template add<T>(s, gain());
    } else {
      if (!scales()) scale_scores(s, gain());
      if (step.is(Step::kMasked)) mask.hide(s);
    }
    if (!params_.problem.alibi_slopes) return;
    const int diagonal = params_.rules.diagonal(tile.lengths, warp_row(tile));
    add_alibi(s, step.start, {diagonal + row_of(0), diagonal + row_of(1)}, {slope_, slope_});
  }

  const ForwardParams& params_;
  int warp_;
  OnlineSoftmax softmax_;
  int first_patch_ = 0;
  float slope_ = 0;
  DropoutRow dropout_[2];
};

}  // namespace sdpa::kernels::cuda::hopper
