#include "bench/verify/targets.h"

#include <algorithm>

#include "bench/problem/mask.h"
#include "bench/problem/topk.h"

namespace sdpa {
namespace {

constexpr std::int64_t kMostTargets = 8;
constexpr double kHidingTerm = -1000;

// As opposed to a random one, or one whose only edge is the same for all rows.
bool mask_has_runs(const Case& c) {
  return c.mask == MaskKind::mod || c.mask == MaskKind::file || c.mask == MaskKind::document;
}

// Whether a row has edges other than the first key, the last, and the one that causality gives it.
bool has_inner_edges(const Case& c) {
  return c.window > 0 || c.window_left || c.window_right || c.attention_chunk > 0 || c.prefix > 0 ||
         c.topk > 0 || mask_has_runs(c);
}

// An edge may exist for only a few rows. If any has it, one of these does.
std::vector<std::int64_t> rows_with_every_edge(const Case& c, std::int64_t b) {
  const std::int64_t rows = lengths_of(c, b).seq_q;
  std::vector<std::int64_t> chosen;
  if (c.window > 0 || c.window_left) chosen.push_back(rows - 1);
  if (c.window_right || c.prefix > 0) chosen.push_back(0);
  if (c.attention_chunk > 0) {
    const std::int64_t border = last_chunk_row(c, b);
    chosen.insert(chosen.end(), {border - 1, border, border - c.attention_chunk});
  }
  std::erase_if(chosen, [&](std::int64_t row) { return row < 0 || row >= rows; });
  return chosen;
}

}  // namespace

std::int64_t target_count(const Case& c) {
  const bool wanted = c.causal != Causal::none || c.alibi || has_inner_edges(c);
  return wanted ? std::min(c.head_dim / 4, kMostTargets) : 0;
}

std::vector<std::int64_t> target_rows(const Case& c, std::int64_t b, std::int64_t kv_head) {
  const std::int64_t rows = lengths_of(c, b).seq_q;
  Draws draws({0, Stream::planting}, 2 * (b * c.kv_heads + kv_head) + 1);
  const std::vector<std::int64_t> first = rows_with_every_edge(c, b);
  std::vector<std::int64_t> targets;
  // Half of the rows at most, and a lone row only where it has an edge of its own.
  const std::int64_t wanted = rows == 1 ? has_inner_edges(c) && kv_head % 2 == 0 : rows / 2;
  for (std::int64_t turn = 0; turn < std::min(target_count(c), wanted); ++turn) {
    std::int64_t row = draws.between(0, rows - 1);
    if (turn % 4 == 1) row = row / 64 * 64;
    if (turn % 4 == 2) row = std::min(row | 63, rows - 1);
    if (turn < std::ssize(first)) row = first[turn];
    if (std::ranges::count(targets, row) == 0) targets.push_back(row);
  }
  return targets;
}

std::vector<std::int64_t> rows_left_over(const Case& c, std::int64_t b, std::int64_t kv_head) {
  const std::int64_t last = lengths_of(c, b).seq_q - 1;
  const std::vector<std::int64_t> targets = target_rows(c, b, kv_head);
  std::vector<std::int64_t> rows = rows_with_every_edge(c, b);
  const bool has_no_target = targets.empty() && has_inner_edges(c);
  if (last >= 0 && (has_no_target || c.mask == MaskKind::padding)) rows.push_back(last);
  std::erase_if(rows, [&](std::int64_t row) { return std::ranges::count(targets, row) > 0; });
  return rows;
}

std::vector<std::int64_t> target_keys(const Case& c, const Tensors& inputs, std::int64_t b,
                                      std::int64_t h, std::int64_t row) {
  std::vector<std::int64_t> keys;
  const auto add_edges = [&](KeyRange run) {
    keys.insert(keys.end(), {run.begin - 1, run.begin, run.end - 1, run.end});
  };
  const auto add_some_runs = [&](const std::vector<KeyRange>& runs) {
    if (runs.empty()) return;
    const std::int64_t some = Draws({0, Stream::planting}, row).between(0, std::ssize(runs) - 1);
    for (const KeyRange run : {runs.front(), runs[some], runs.back()}) add_edges(run);
  };
  add_edges(band_of(c, b, row));
  if (c.prefix > 0) add_edges(prefix_of(c, b));
  const KeySet seen = seen_keys(c, inputs, b, row);
  if (c.topk > 0 && seen.size() > 0) {
    const std::vector<std::int64_t> listed = listed_keys(inputs.at(Role::indices), b, row);
    keys.insert(keys.end(), {listed.front(), listed.back()});
    add_some_runs(seen.ranges());
  }
  if (mask_has_runs(c) || c.mask == MaskKind::padding) {
    const KeySet shown = places_above(
        mask_terms(inputs.at(Role::mask), b, h, row, KeySet(KeyRange{0, c.seq_kv})), kHidingTerm);
    add_some_runs(intersection_of(seen, shown).ranges());
  }
  std::erase_if(keys, [&](std::int64_t key) { return key < 0 || key >= c.seq_kv; });
  return keys;
}

}  // namespace sdpa
