#include "tests/mutants/scores.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "kernels/cpu/common/dropout.h"

namespace sdpa::kernels::mutants {
namespace {

float scale_of(const Problem& p) {
  const auto dim = static_cast<float>(p.head_dim);
  if (planted("scale_ignored")) return 1 / std::sqrt(dim);
  if (planted("scale_0_as_default") && p.scale == 0) return 1 / std::sqrt(dim);
  if (planted("scale_sign_lost")) return std::abs(p.scale);
  if (planted("scale_of_padded_dim")) return p.scale * std::sqrt(dim / round_up(p.head_dim, 32));
  return p.scale;
}

float tanh_by_exp(float x) { return (std::exp(2 * x) - 1) / (std::exp(2 * x) + 1); }

}  // namespace

Scores::Scores(const Problem& problem, Pass pass)
    : p_(problem),
      pass_(pass),
      scale_(scale_of(p_)),
      variants_(p_, pass == kBackward),
      q_(kTile, p_.head_dim),
      tile_(kTile, kTile),
      slopes_(kTile, kTile) {}

void Scores::select(const Block& block) {
  block_ = block;
  band_ = band_of(p_, block.b);
  if (planted("bottom_right_as_top_left") || planted_backward("bwd_top_left")) {
    if (band_.causal == SDPA_CAUSAL_BOTTOM_RIGHT) band_.causal = SDPA_CAUSAL_TOP_LEFT;
  }
  if (planted("one_row_not_causal") && band_.seq_q == 1 && band_.window == 0) {
    band_.causal = SDPA_CAUSAL_NONE;
  }
  if (planted("mask_replaces_causal") && p_.mask) band_.causal = SDPA_CAUSAL_NONE;
  if (planted("one_row_without_window") && band_.seq_q == 1) band_.window = 0;
  if (planted_backward("bwd_window_ignored")) band_.window = 0;
  variants_.select(block, band_);
  span_ = find_span();
  load_queries(p_, block, q_);
}

KeyRange Scores::causal_keys(int row) const {
  if (band_.causal == SDPA_CAUSAL_NONE) return {0, band_.seq_kv};
  int shift = band_.seq_kv - band_.seq_q;
  if (planted("diagonal_of_padded_sizes")) shift = p_.seq_kv - p_.seq_q;
  if (planted("bottom_right_not_negative")) shift = std::max(shift, 0);
  if (band_.causal == SDPA_CAUSAL_TOP_LEFT) shift = 0;

  int end = row + shift + 1;
  int begin = end - band_.window;
  if (planted("diagonal_hidden")) --end;
  if (planted("diagonal_one_ahead")) ++end;
  if (planted("window_one_wider") || planted_backward("bwd_window_one_wider")) --begin;
  if (planted("window_starts_top_left") || planted_backward("bwd_window_starts_top_left")) {
    begin -= shift;
  }
  end = std::clamp(end, 0, band_.seq_kv);
  return {band_.window > 0 ? std::clamp(begin, 0, end) : 0, end};
}

KeyRange Scores::visible(int row) const {
  const KeyRange keys = variants_.narrow(row, causal_keys(row));
  const int end = std::clamp(keys.end, 0, band_.seq_kv);
  return {std::clamp(keys.begin, 0, end), end};
}

KeyRange Scores::find_span() const {
  const int past_rows = block_.first_row + block_.rows;
  const KeyRange first = visible(block_.first_row);
  const KeyRange last = visible(past_rows - 1);
  const int begin = planted("first_tile_by_last_row") ? last.begin : first.begin;
  int end = last.end;
  if (planted("last_tile_by_first_row")) end = std::min(end, round_up(first.end, kTile));
  if (planted("last_tile_top_left") && band_.causal != SDPA_CAUSAL_NONE) {
    end = std::min(end, round_up(past_rows, kTile));
  }
  if (planted("key_tail_dropped") && band_.seq_kv > kTile) {
    end = std::min(end, round_down(band_.seq_kv, kTile));
  }
  if (p_.indices) return {0, band_.seq_kv};
  if (band_.prefix > 0) return {0, std::max(end, variants_.prefix_end(past_rows - 1))};
  return {round_down(begin, kTile), end};
}

void Scores::cap(float* scores) const {
  for (int j = 0; j < kTile; ++j) {
    const float x = scores[j] / p_.softcap;
    scores[j] = p_.softcap * (planted("softcap_overflows") ? tanh_by_exp(x) : std::tanh(x));
  }
}

void Scores::find_slopes(int i) {
  for (int j = 0; j < kTile; ++j) {
    const float t = tile_[i][j] / p_.softcap;
    slopes_[i][j] = std::isinf(t) ? 0 : 1 - t * t;
  }
}

void Scores::move_mask_edges(int i, int first_key, int count, float* bias) const {
  const bool widens = planted("run_begins_early") || planted("run_ends_late");
  if (!widens && !planted("run_begins_late") && !planted("run_ends_early")) return;
  const int step = planted("run_begins_early") || planted("run_ends_early") ? 1 : -1;
  for (int j = 0; j < count; ++j) {
    float beside = 0;
    const int key = std::clamp(first_key + j + step, 0, band_.seq_kv - 1);
    load_bias(p_, block_.b, block_.head, block_.first_row + i, key, 1, &beside);
    if ((widens ? bias[j] : beside) == -kInfinity) bias[j] = beside;
  }
}

// Returns whether the mask leaves row i any key of the tile.
bool Scores::add_mask(int i, int first_key) {
  float bias[kTile];
  const int count = std::min(kTile, band_.seq_kv - first_key);
  const int head = planted_backward("bwd_mask_of_first_head") ? 0 : block_.head;
  load_bias(p_, block_.b, head, block_.first_row + i, first_key, count, bias);
  move_mask_edges(i, first_key, count, bias);
  const auto change = [&](auto f) { std::transform(bias, bias + count, bias, f); };
  if (planted("mask_scaled")) change([&](float x) { return std::isinf(x) ? x : x * scale_; });
  if (planted("mask_hides_by_1e4")) change([](float x) { return std::isinf(x) ? -1e4F : x; });
  if (planted("mask_only_hides") || planted_backward("bwd_mask_only_hides")) {
    change([](float x) { return x < -1e4F ? x : 0; });
  }
  if (planted("mask_lowest_overflows")) {
    change([](float x) { return std::isinf(x * std::numbers::log2e_v<float>) ? -kInfinity : x; });
  }
  float* scores = tile_[i];
  for (int j = 0; j < count; ++j) scores[j] = bias[j] == -kInfinity ? bias[j] : scores[j] + bias[j];
  return largest(bias, count) > -kInfinity;
}

void Scores::hide(int i, int first_key) {
  // The indices say all that a row sees.
  if (p_.indices && !planted("topk_ignored"))
    return variants_.hide_unlisted(i, first_key, tile_[i]);
  KeyRange keys = visible(block_.first_row + i);
  if (planted("window_in_first_tile_only") && first_key > span_.begin) keys.begin = 0;
  if (planted("key_tail_unmasked") && band_.causal == SDPA_CAUSAL_NONE) keys.end += kTile;
  float* scores = tile_[i];
  const int prefix = std::clamp(variants_.prefix_end(block_.first_row + i) - first_key, 0, kTile);
  std::fill(scores + prefix, scores + std::clamp(keys.begin - first_key, prefix, kTile),
            -kInfinity);
  std::fill(scores + std::clamp(keys.end - first_key, prefix, kTile), scores + kTile, -kInfinity);
}

void Scores::compute(const Cache& keys, int first_key) {
  tile_.clear(block_.rows);
  add_product(q_[0], q_.width, keys.columns(first_key), tile_[0], block_.rows, p_.head_dim, kTile);
  if (planted("scores_in_dtype")) round_to(p_.out.dtype, tile_[0], block_.rows * kTile);

  const bool capped = p_.softcap != 0;
  bool skipped = false;
  for (int i = 0; i < block_.rows; ++i) {
    if (capped && planted("softcap_before_scale")) cap(tile_[i]);
    multiply(tile_[i], kTile, scale_);
    if (planted("alibi_before_softcap")) variants_.add_alibi(i, first_key, tile_[i]);
    if (capped && !planted("softcap_before_scale") && !planted("softcap_after_mask")) cap(tile_[i]);
    if (capped && pass_ == kBackward) find_slopes(i);
    if (!planted("alibi_before_softcap")) variants_.add_alibi(i, first_key, tile_[i]);
    const bool open = !p_.mask || add_mask(i, first_key);
    if (capped && planted("softcap_after_mask")) cap(tile_[i]);
    if (capped && planted_backward("bwd_slope_after_mask")) find_slopes(i);
    hide(i, first_key);
    if (planted("mask_tile_by_first_row") && i == 0) skipped = !open;
    if (skipped) std::fill_n(tile_[i], kTile, -kInfinity);
  }
}

void Scores::drop(std::uint64_t seed, int i, int first_key, float gain, float* values) const {
  if (p_.dropout == 0) return;
  const int b = planted("dropout_same_in_entries") ? 0 : block_.b;
  const int row = planted("dropout_same_in_row_tiles") ? i : block_.first_row + i;
  int head = planted("dropout_same_in_heads") ? 0 : block_.head;
  if (planted("dropout_same_in_key_tiles")) first_key = 0;
  if (planted("dropout_seed_ignored")) seed = 0;
  if (planted_backward("bwd_dropout_other_seed")) ++seed;
  if (planted_backward("bwd_dropout_of_key_head")) head /= p_.group();
  const cpu::DropoutStream stream = cpu::dropout_stream(seed, b, head, row);
  const std::uint32_t threshold = cpu::dropout_threshold(p_.dropout);
  for (int j = 0; j < kTile; ++j) {
    values[j] *= cpu::dropout_bits(stream, first_key + j) < threshold ? 0 : gain;
  }
}

float Scores::dropout_gain() const {
  return planted("dropout_gain_1_plus_p") ? 1 + p_.dropout : cpu::dropout_gain(p_.dropout);
}

}  // namespace sdpa::kernels::mutants
