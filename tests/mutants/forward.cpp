// An online softmax over the tiles of each split, and then a merge of the splits.
#include <algorithm>
#include <numbers>

#include "kernels/cpu/common/rows.h"
#include "tests/mutants/passes.h"

namespace sdpa::kernels::mutants {
namespace {

float initial_maximum() {
  if (planted("maximum_from_0")) return 0;
  if (planted("maximum_from_minus_1e4")) return -1e4F;
  if (planted("maximum_from_minus_5e4")) return -5e4F;
  return -kInfinity;
}

}  // namespace

Forward::Forward(const Problem& problem)
    : p_(problem),
      keys_(p_, Cache::kKeys),
      values_(p_, Cache::kValues),
      scores_(p_, Scores::kForward),
      split_{.out = Matrix(kTile, p_.head_dim_v)},
      merged_(split_),
      saved_(p_.pass == SDPA_PASS_FORWARD ? 0 : std::int64_t{p_.batch} * p_.heads * p_.seq_q) {}

void Forward::run(std::uint64_t seed) {
  seed_ = seed;
  first_of_call_ = true;
  for (int b = 0; b < p_.batch; ++b) {
    const Band band = band_of(p_, b);
    if (band.seq_q == 0 && planted("no_rows_ends_batch")) break;
    if (band.seq_q == 0 || (band.seq_kv == 0 && planted("no_keys_unwritten"))) continue;
    for (int head = 0, packed = -1; head < p_.heads; ++head) {
      if (planted("grid_of_65535") && std::int64_t{b} * p_.heads + head >= 65535) return;
      if (planted("gqa_16_heads") && head % p_.group() >= 16) continue;
      if (const int kv_head = key_head_of(p_, head); kv_head != packed) {
        keys_.pack(b, kv_head);
        keys_.transpose();
        values_.pack(b, kv_head);
        packed = kv_head;
      }
      run_head(b, head, band.seq_q);
    }
  }
}

void Forward::run_head(int b, int head, int rows) {
  for (int first = 0; first < rows; first += kTile) {
    if (planted("row_tail_dropped") && is_tail(first, rows)) break;
    block_ = {b, head, first, std::min(kTile, rows - first)};
    run_block();
    first_of_call_ = false;
  }
}

void Forward::run_block() {
  scores_.select(block_);
  merged_.rows.fill({});
  if (!(planted("out_not_cleared") && first_of_call_)) merged_.out.clear(block_.rows);

  const int length = band_of(p_, block_.b).seq_kv;
  auto [begin, end] = scores_.span();
  if (planted("split_tail_dropped") && length > kSplit) {
    end = std::min(end, round_down(length, kSplit));
  }
  if (planted("split_limit_of_16")) end = std::min(end, round_down(begin, kSplit) + 16 * kSplit);
  while (begin < end) {
    const int next = std::min(end, round_down(begin, kSplit) + kSplit);
    run_split({begin, next});
    for (int i = 0; planted("sink_in_every_split") && next < end && i < block_.rows; ++i) {
      multiply(split_.out[i], p_.head_dim_v, add_sink(split_.rows[i]));
    }
    merge_split();
    begin = next;
  }
  for (int i = 0; i < block_.rows; ++i) finish_row(i);
}

void Forward::run_split(KeyRange keys) {
  split_.rows.fill({.maximum = initial_maximum()});
  split_.out.clear(block_.rows);
  for (int first_key = keys.begin; first_key < keys.end; first_key += kTile) {
    scores_.compute(keys_, first_key);
    const bool ends_split = first_key + kTile == keys.end && keys.end < scores_.span().end;
    for (int i = 0; i < block_.rows; ++i) {
      if (planted("split_last_key_lost") && ends_split) scores_[i][kTile - 1] = -kInfinity;
      weigh_row(i, first_key);
    }
    add_values(first_key);
  }
}

// Turns row i of the scores into weights, and rescales what came before to the new maximum.
void Forward::weigh_row(int i, int first_key) {
  float* weights = scores_[i];
  Softmax& row = split_.rows[i];
  const float before = row.maximum;
  if (!(planted("maximum_of_first_tile") && before > -kInfinity)) {
    row.maximum = std::max(before, largest(weights, kTile));
  }
  const float shift = planted("hidden_tile_nan") ? row.maximum : row.shift();
  float rescale = std::exp(before - shift);
  if (planted("small_rescale_skipped") && shift - before < 0.1F) rescale = 1;
  if (!planted("sum_not_rescaled")) row.sum *= rescale;
  const int columns = planted("rescale_128_columns") ? std::min(p_.head_dim_v, 128) : p_.head_dim_v;
  if (rescale != 1 && !planted("out_not_rescaled")) multiply(split_.out[i], columns, rescale);

  exponentiate(weights, kTile, shift);
  if (planted("small_weights_flushed")) {
    std::replace_if(weights, weights + kTile, [](float w) { return w < 0x1p-13F; }, 0.F);
  }
  if (planted("dropout_before_sum")) scores_.drop(seed_, i, first_key, 1, weights);
  if (planted("sum_kept_in_dtype")) {
    for (int j = 0; j < kTile; ++j) row.sum = rounded(p_.out.dtype, row.sum + weights[j]);
  } else {
    row.sum += total(weights, kTile);
  }
  scores_.drop(seed_, i, first_key, 1, weights);
  round_to(planted("weights_in_bf16") ? DType::bf16 : p_.out.dtype, weights, kTile);
}

void Forward::add_values(int first_key) {
  Matrix& out = split_.out;
  const int step = planted("out_summed_in_dtype") ? 1 : kTile;
  for (int j = 0; j < kTile; j += step) {
    add_product(scores_[0] + j, kTile, values_.rows(first_key + j), out[0], block_.rows, step,
                out.width);
    if (planted("out_summed_in_dtype")) round_to(p_.out.dtype, out[0], block_.rows * out.width);
  }
}

void Forward::merge_split() {
  for (int i = 0; i < block_.rows; ++i) {
    const Softmax before = merged_.rows[i];
    const Softmax part = split_.rows[i];
    Softmax& row = merged_.rows[i];
    row.maximum = std::max(before.maximum, part.maximum);
    const float shift =
        planted("split_empty_nan") && p_.seq_kv > kSplit ? row.maximum : row.shift();
    // Before the first split there is nothing to rescale.
    float old_share = before.maximum == -kInfinity ? 1 : std::exp(before.maximum - shift);
    float new_share = std::exp(part.maximum - shift);
    if (planted("split_not_rescaled")) old_share = new_share = 1;
    row.sum = before.sum * old_share + part.sum * new_share;
    for (int d = 0; d < p_.head_dim_v; ++d) {
      merged_.out[i][d] = merged_.out[i][d] * old_share + split_.out[i][d] * new_share;
    }
  }
}

// Returns the factor that rescales the row's output to its new maximum.
float Forward::add_sink(Softmax& row) const {
  if (!p_.sinks) return 1;
  const int head = planted("sink_of_key_head") ? block_.head / p_.group() : block_.head;
  float sink = *p_.sinks.row<const float>(head, 0, 0);
  if (planted("sink_scaled")) sink *= p_.scale;
  if (planted("sink_softcapped") && p_.softcap != 0) {
    sink = p_.softcap * std::tanh(sink / p_.softcap);
  }
  const float before = row.maximum;
  if (!planted("sink_not_in_maximum")) row.maximum = std::max(before, sink);
  const float rescale = std::exp(before - row.shift());
  row.sum = row.sum * rescale + std::exp(sink - row.shift());
  return rescale;
}

void Forward::finish_row(int i) {
  const Softmax keys_alone = merged_.rows[i];
  Softmax row = keys_alone;
  float factor = add_sink(row) * scores_.dropout_gain();
  factor *= planted("empty_row_nan") ? 1 / row.sum : row.inverse_sum();
  if (planted("out_1_percent_high")) factor *= 1.01F;
  if (planted("out_2_percent_low")) factor *= 0.98F;
  float* out = merged_.out[i];
  multiply(out, p_.head_dim_v, factor);
  if (planted("nan_row_zeroed") && !(row.sum > 0)) std::fill_n(out, p_.head_dim_v, 0.F);

  const bool like_q = planted("out_with_q_strides") && p_.head_dim == p_.head_dim_v;
  const int columns = planted("out_tail_unwritten") ? round_down(p_.head_dim_v, 8) : p_.head_dim_v;
  const std::int64_t offset =
      row_offset(p_.out, like_q ? p_.q : p_.out, block_.b, block_.head, block_.first_row + i);
  cpu::store_row(p_.out, offset, columns, out);
  if (p_.lse) store_lse(i, (planted("lse_without_sink") ? keys_alone : row).log_sum_exp());
  if (saved_.empty()) return;
  saved_[row_index(p_, block_, i)] = planted("bwd_sink_omitted") ? keys_alone : row;
}

void Forward::store_lse(int i, float lse) const {
  if (planted("lse_in_base_2")) lse *= std::numbers::log2e_v<float>;
  if (planted("lse_in_dtype")) lse = rounded(p_.out.dtype, lse);
  if (planted("lse_empty_plus_infinity") && lse == -kInfinity) lse = kInfinity;
  Tensor target = p_.lse;
  if (planted("lse_packed_by_length")) target.stride[1] = p_.band(block_.b).seq_q;
  *target.row<float>(block_.b, block_.head, block_.first_row + i) = lse;
}

}  // namespace sdpa::kernels::mutants
