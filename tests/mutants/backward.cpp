// Recomputes each tile's weights P, and with dS = P * (dO.V - delta) adds up
// dV = P'dO, dK = scale * dS'Q and dQ = scale * dS K.
#include <algorithm>
#include <numeric>

#include "kernels/cpu/common/rows.h"
#include "tests/mutants/passes.h"

namespace sdpa::kernels::mutants {

Backward::Backward(const Problem& problem, const std::vector<Softmax>& saved)
    : p_(problem),
      saved_(saved),
      keys_(p_, Cache::kKeys),
      values_(p_, Cache::kValues),
      scores_(p_, Scores::kBackward),
      out_(kTile, p_.head_dim_v),
      grad_out_(kTile, p_.head_dim_v),
      grad_q_(kTile, p_.head_dim),
      grad_scores_(kTile, kTile),
      grad_k_(p_.seq_kv, p_.head_dim),
      grad_v_(p_.seq_kv, p_.head_dim_v),
      deltas_(saved.size()) {}

void Backward::run(std::uint64_t seed) {
  seed_ = seed;
  first_of_call_ = true;
  for (int b = 0; b < p_.batch; ++b) {
    band_ = band_of(p_, b);
    if (planted("bwd_no_rows_unwritten") && band_.seq_q == 0) continue;
    for (int kv_head = 0; kv_head < p_.kv_heads; ++kv_head) run_key_head(b, kv_head);
  }
  first_call_ = false;
}

void Backward::run_key_head(int b, int kv_head) {
  for (Cache* cache : {&keys_, &values_}) {
    cache->pack(b, kv_head);
    cache->transpose();
  }
  grad_k_.clear(band_.seq_kv);
  if (!(planted("bwd_dv_not_cleared") && b == 0 && kv_head == 0)) grad_v_.clear(band_.seq_kv);

  const int rows = planted("bwd_rows_past_length") ? p_.seq_q : band_.seq_q;
  for (int member = 0; member < p_.group(); ++member) {
    int head = kv_head * p_.group() + member;
    if (planted("bwd_gqa_interleaved")) head = member * p_.kv_heads + kv_head;
    if (planted("bwd_gqa_last_head")) grad_k_.clear(band_.seq_kv), grad_v_.clear(band_.seq_kv);
    for (int first = 0; first < band_.seq_q; first += kTile) {
      block_ = {b, head, first, std::min(kTile, rows - first)};
      run_block();
      first_of_call_ = false;
    }
  }
  store_keys(b, kv_head);
}

void Backward::run_block() {
  scores_.select(block_);
  const KeyRange span = scores_.span();
  if (planted("bwd_empty_block_unwritten") && span.begin >= span.end) return;
  const Tensor& layout = planted("bwd_do_with_out_strides") ? p_.out : p_.grad_out;
  load_block(p_.grad_out, layout, block_, grad_out_);
  if (first_call_ || !planted("bwd_delta_computed_once")) find_deltas();
  if (!(planted("bwd_dq_not_cleared") && first_of_call_)) grad_q_.clear(block_.rows);

  for (int first_key = span.begin; first_key < span.end; first_key += kTile) {
    if (planted("bwd_dq_of_last_split") && first_key % kSplit == 0) grad_q_.clear(block_.rows);
    scores_.compute(keys_, first_key);
    grad_scores_.clear(block_.rows);
    add_product(grad_out_[0], grad_out_.width, values_.columns(first_key), grad_scores_[0],
                block_.rows, p_.head_dim_v, kTile);
    for (int i = 0; i < block_.rows; ++i) {
      weigh_row(i);
      differentiate_row(i, first_key);
    }
    add_gradients(first_key);
  }
  store_queries();
}

void Backward::find_deltas() {
  load_block(p_.out, p_.out, block_, out_);
  int dim = p_.head_dim_v;
  if (planted("bwd_delta_over_head_dim")) dim = std::min(dim, p_.head_dim);
  for (int i = 0; i < block_.rows; ++i) {
    deltas_[row_index(p_, block_, i)] =
        std::inner_product(out_[i], out_[i] + dim, grad_out_[i], 0.F);
  }
}

// Turns row i of the scores into P.
void Backward::weigh_row(int i) {
  Softmax row = saved_[row_index(p_, block_, i)];
  if (planted("bwd_lse_trusted")) row = {row.log_sum_exp(), 1};
  if (planted("bwd_lse_in_dtype")) row = {rounded(p_.dtype(), row.log_sum_exp()), 1};
  exponentiate(scores_[i], kTile, planted("bwd_empty_row_nan") ? row.maximum : row.shift());
  multiply(scores_[i], kTile, row.inverse_sum());
}

// Turns row i of dO.V into dS, and applies dropout to P.
void Backward::differentiate_row(int i, int first_key) {
  float* weights = scores_[i];
  float* gradients = grad_scores_[i];
  const float gain = scores_.dropout_gain();
  const float delta = planted("bwd_delta_omitted") ? 0 : deltas_[row_index(p_, block_, i)];
  if (!planted("bwd_dp_not_dropped")) scores_.drop(seed_, i, first_key, gain, gradients);
  for (int j = 0; j < kTile; ++j) gradients[j] = weights[j] * (gradients[j] - delta);
  if (p_.softcap != 0 && !planted("bwd_slope_omitted")) {
    for (int j = 0; j < kTile; ++j) gradients[j] *= scores_.slopes(i)[j];
  }
  if (planted("bwd_ds_in_bf16")) round_to(DType::bf16, gradients, kTile);
  scores_.drop(seed_, i, first_key, planted("bwd_dv_without_gain") ? 1 : gain, weights);
}

void Backward::add_gradients(int first_key) {
  const int count = std::min(kTile, band_.seq_kv - first_key);
  const int step = planted("bwd_dv_summed_in_dtype") ? 1 : block_.rows;
  float* grad_v = grad_v_[first_key];
  for (int i = 0; i < block_.rows; i += step) {
    add_transposed_product(scores_[i], grad_out_[i], grad_v, count, step, grad_v_.width);
    if (planted("bwd_dv_summed_in_dtype")) round_to(p_.dtype(), grad_v, count * grad_v_.width);
  }
  if (!(planted("bwd_dk_row_tail_dropped") && is_tail(block_.first_row, band_.seq_q))) {
    add_transposed_product(grad_scores_[0], scores_.queries()[0], grad_k_[first_key], count,
                           block_.rows, grad_k_.width);
  }
  if (!(planted("bwd_dq_key_tail_dropped") && is_tail(first_key, band_.seq_kv))) {
    add_product(grad_scores_[0], kTile, keys_.rows(first_key), grad_q_[0], block_.rows, count,
                grad_q_.width);
  }
}

float Backward::scale() const {
  if (planted("bwd_scale_ignored")) return 1 / std::sqrt(static_cast<float>(p_.head_dim));
  return scores_.scale();
}

void Backward::store_queries() {
  const float factor = scale() * (planted("bwd_dq_2_percent_high") ? 1.02F : 1);
  const Tensor& layout = planted("bwd_dq_with_q_strides") ? p_.q : p_.grad_q;
  for (int i = 0; i < block_.rows; ++i) {
    multiply(grad_q_[i], p_.head_dim, factor);
    const std::int64_t offset =
        row_offset(p_.grad_q, layout, block_.b, block_.head, block_.first_row + i);
    cpu::store_row(p_.grad_q, offset, p_.head_dim, grad_q_[i]);
  }
}

void Backward::store_keys(int b, int kv_head) {
  const float share = planted("bwd_gqa_mean") ? 1.F / static_cast<float>(p_.group()) : 1;
  float k_factor = planted("bwd_dk_unscaled") ? share : share * scale();
  if (planted("bwd_dk_2_percent_high")) k_factor *= 1.02F;
  const float v_factor = planted("bwd_dv_2_percent_high") ? 1.02F : share;
  const Tensor& layout = planted("bwd_dk_with_k_strides") ? p_.k : p_.grad_k;
  const int columns = planted("bwd_dk_128_columns") ? std::min(p_.head_dim, 128) : p_.head_dim;
  int count = band_.seq_kv;
  if (planted("bwd_unseen_keys_unwritten")) count = band_.keys(band_.seq_q - 1).end;
  for (int key = 0; key < count; ++key) {
    multiply(grad_k_[key], p_.head_dim, k_factor);
    multiply(grad_v_[key], p_.head_dim_v, v_factor);
    cpu::store_row(p_.grad_k, row_offset(p_.grad_k, layout, b, kv_head, key), columns,
                   grad_k_[key]);
    cpu::store_row(p_.grad_v, p_.grad_v.offset(b, kv_head, key), p_.head_dim_v, grad_v_[key]);
  }
}

}  // namespace sdpa::kernels::mutants
