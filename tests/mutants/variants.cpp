#include "tests/mutants/variants.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace sdpa::kernels::mutants {

void Variants::select(const Block& block, const Band& band) {
  block_ = block;
  band_ = band;
  if (!p_.indices) return;
  const std::size_t width = round_up(band.seq_kv, kTile);
  is_listed_.assign(block.rows * width, 0);
  for (int i = 0; i < block.rows; ++i)
    mark_listed(block.first_row + i, is_listed_.data() + i * width);
}

KeyRange Variants::narrow(int row, KeyRange keys) const {
  const int centre = planted("sides_top_left") ? row : band_.diagonal(row);
  if (band_.window_left >= 0) {
    keys.begin = centre - band_.window_left;
    if (planted("left_one_wider") || planted_backward("bwd_left_one_wider")) --keys.begin;
    if (planted("left_one_narrower")) ++keys.begin;
  }
  if (band_.window_right >= 0) {
    keys.end = centre + band_.window_right + 1;
    if (planted("right_one_wider")) ++keys.end;
    if (planted("right_one_narrower")) --keys.end;
  }
  if (band_.chunk == 0) return keys;
  const int diagonal = band_.diagonal(row) + (planted("chunk_of_next_row") ? 1 : 0);
  if (diagonal < 0) return {};
  KeyRange chunk{round_down(diagonal, band_.chunk),
                 round_down(diagonal, band_.chunk) + band_.chunk};
  if (planted("chunk_begins_early") || planted_backward("bwd_chunk_begins_early")) --chunk.begin;
  if (planted("chunk_begins_late")) ++chunk.begin;
  if (planted("chunk_ends_early")) --chunk.end;
  if (planted("chunk_ends_late")) ++chunk.end;
  return {std::max(keys.begin, chunk.begin), std::min(keys.end, chunk.end)};
}

int Variants::prefix_end(int row) const {
  int end = band_.prefix;
  if (end > 0 && planted("prefix_one_longer")) ++end;
  if (planted("prefix_one_shorter") || planted_backward("bwd_prefix_one_shorter")) --end;
  if (planted("prefix_causal")) end = std::min(end, band_.diagonal(row) + 1);
  return std::clamp(end, 0, band_.seq_kv);
}

float Variants::slope() const {
  int head = block_.head;
  if (planted("alibi_of_next_head")) head = (head + 1) % p_.heads;
  if (planted("alibi_of_key_head")) head /= p_.group();
  float slope = *p_.alibi_slopes.row<const float>(head, 0, 0);
  if (planted("alibi_slopes_computed")) {
    const int power = static_cast<int>(std::bit_floor<unsigned>(p_.heads));
    slope = static_cast<float>(
        std::exp2(-8 * (head < power ? head + 1.0 : head - power + 0.5) / power));
  }
  if (planted("alibi_sign_flipped")) slope = -slope;
  if (planted("alibi_scaled")) slope *= p_.scale;
  return slope;
}

void Variants::add_alibi(int i, int first_key, float* scores) const {
  if (!p_.alibi_slopes || planted_backward("bwd_alibi_omitted")) return;
  const int row = block_.first_row + i;
  int diagonal = planted("alibi_top_left") ? row : band_.diagonal(row);
  if (planted("alibi_one_ahead")) ++diagonal;
  if (planted("alibi_one_behind")) --diagonal;
  const float factor = -slope();
  for (int j = 0; j < kTile; ++j) {
    const int offset = diagonal - first_key - j;
    const float bias =
        factor * static_cast<float>(planted("alibi_without_abs") ? offset : std::abs(offset));
    scores[j] += planted("alibi_in_dtype") ? rounded(p_.out.dtype, bias) : bias;
  }
}

void Variants::mark_listed(int row, char* is_listed) const {
  const int b = planted("topk_of_first_entry") ? 0 : block_.b;
  if (planted("topk_of_next_row")) row = std::min(row + 1, band_.seq_q - 1);
  const std::int32_t* first = p_.indices.row<const std::int32_t>(b, row, 0);
  const std::int32_t* last = std::find(first, first + p_.topk, -1);
  const auto mark = [&](int begin, int end) {
    for (int key = std::max(begin, 0); key < std::min(end, band_.seq_kv); ++key) is_listed[key] = 1;
  };
  if (planted("topk_padding_as_key_0") && last < first + p_.topk) mark(0, 1);
  if (planted("topk_first_lost")) ++first;
  if (planted("topk_last_lost") || planted_backward("bwd_topk_last_lost")) --last;
  for (; first < last; ++first) {
    const int block = round_down(*first, p_.topk_block);
    if (planted("topk_whole_blocks")) mark(block, block + p_.topk_block);
    mark(*first - (planted("topk_run_begins_early") ? 1 : 0),
         *first + (planted("topk_run_ends_late") ? 2 : 1));
  }
}

void Variants::hide_unlisted(int i, int first_key, float* scores) const {
  const char* is_listed =
      is_listed_.data() + std::int64_t{i} * round_up(band_.seq_kv, kTile) + first_key;
  for (int j = 0; j < kTile; ++j) {
    if (is_listed[j] == 0) scores[j] = -kInfinity;
  }
}

}  // namespace sdpa::kernels::mutants
