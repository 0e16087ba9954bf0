#include "bench/verify/sample.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "bench/problem/band.h"
#include "bench/tensor/random.h"
#include "bench/verify/targets.h"

namespace sdpa {
namespace {

// Costs are in FLOPs, or in the time that so many take.
constexpr double kBudget = 8e8;
constexpr double kGradientsOverForward = 4;
constexpr double kWholeGroupBudget = 8 * kBudget;  // for the gradients of one
constexpr std::int64_t kFewestRows = 12;
constexpr std::int64_t kGatheredCost = 4;  // of a key that is fetched for one row alone

// The reference takes rows in blocks, against all the keys that any of them may see.
std::int64_t keys_of_block(const Case& c) {
  return std::min(c.seq_kv, c.prefix + widest_band(c) + 64);
}

struct Costs {
  double group = 0;  // of reading its keys and values
  double row = 0;
  double whole_group = 0;
  double least_group = 0;  // with its edge rows alone
  double gradients = 0;    // of a whole group
};

Costs costs_of(const Case& c) {
  const double width = c.head_dim + c.head_dim_v;
  const double keys = has_sparse_rows(c) ? kGatheredCost * c.topk : keys_of_block(c);
  const std::int64_t rows = c.heads / c.kv_heads * c.seq_q;
  const double read = c.pass == Pass::forward && has_sparse_rows(c)
                          ? std::min(c.seq_kv, c.seq_q * c.topk)
                          : c.seq_kv;
  Costs costs{.group = read * width * 20 + 1e5, .row = keys * (2 * width + 100) + 40 * width};
  costs.whole_group = costs.group + rows * costs.row;
  costs.least_group = 2 * costs.group + std::min(rows, 2 * kFewestRows) * costs.row;
  costs.gradients = kGradientsOverForward * costs.whole_group;
  return costs;
}

// The first, the last, then others in seeded order. Batch entries without rows are left out.
std::vector<std::int64_t> choose_groups(const Case& c, std::int64_t count, Draws& draws) {
  std::vector<std::int64_t> entries;
  for (std::int64_t b = 0; b < std::ssize(c.lengths); ++b) {
    if (c.lengths[b].seq_q > 0) entries.push_back(b);
  }
  const std::int64_t total = (c.lengths.empty() ? c.batch : std::ssize(entries)) * c.kv_heads;
  std::vector<std::int64_t> chosen;
  std::set<std::int64_t> taken;
  const auto take = [&](std::int64_t group) {
    if (!taken.insert(group).second) return;
    const std::int64_t entry = group / c.kv_heads;
    chosen.push_back((entries.empty() ? entry : entries[entry]) * c.kv_heads + group % c.kv_heads);
  };
  take(0);
  take(total - 1);
  while (std::ssize(chosen) < std::min(count, total)) take(draws.between(0, total - 1));
  return chosen;
}

std::vector<RowIndex> all_rows(const Case& c, const Group& group) {
  const std::int64_t heads = c.heads / c.kv_heads;
  std::vector<RowIndex> rows;
  for (std::int64_t row = 0; row < lengths_of(c, group.b).seq_q; ++row) {
    for (std::int64_t h = 0; h < heads; ++h) {
      rows.push_back({group.b, group.kv_head * heads + h, row});
    }
  }
  return rows;
}

// The ends; where empty rows, a mask's pattern, a window and chunks begin, and where the prefix and
// a window's right side end; and the borders of tiles.
std::vector<std::int64_t> edge_rows(const Case& c, std::int64_t b) {
  const auto [seq_q, seq_kv] = lengths_of(c, b);
  std::vector<std::int64_t> borders{
      seq_q / 2, seq_q - seq_kv, c.window, (seq_q - 1) / 128 * 128, 64, 128};
  const std::int64_t shift = diagonal_of(c, b, 0);
  if (c.window_left) borders.push_back(*c.window_left + 1 - shift);
  if (c.window_right) borders.push_back(seq_q - 1 - *c.window_right);
  if (c.prefix > 0) borders.push_back(c.prefix - shift);
  if (c.attention_chunk > 0) borders.push_back(last_chunk_row(c, b));
  std::vector<std::int64_t> rows{0, seq_q - 1};
  for (const std::int64_t border : borders) {
    if (border > 0 && border < seq_q) rows.insert(rows.end(), {border - 1, border});
  }
  return rows;
}

std::vector<RowIndex> some_rows(const Case& c, const Group& group, std::int64_t count,
                                std::vector<std::int64_t> wanted, Draws& draws) {
  const std::int64_t heads = c.heads / c.kv_heads;
  const std::int64_t seq_q = lengths_of(c, group.b).seq_q;
  if (count >= heads * seq_q) return all_rows(c, group);
  std::ranges::copy(edge_rows(c, group.b), std::back_inserter(wanted));
  std::set<std::pair<std::int64_t, std::int64_t>> chosen{{0, 0}, {seq_q - 1, heads - 1}};
  std::int64_t turn = 0;
  for (const std::int64_t row : wanted) chosen.emplace(row, turn++ % heads);
  while (std::ssize(chosen) < count) {
    const std::int64_t row = draws.between(0, seq_q - 1);
    chosen.emplace(row, draws.between(0, heads - 1));
  }
  std::vector<RowIndex> rows;
  rows.reserve(chosen.size());
  for (const auto& [row, h] : chosen) rows.push_back({group.b, group.kv_head * heads + h, row});
  return rows;
}

}  // namespace

bool has_sparse_rows(const Case& c) {
  return c.topk > 0 && kGatheredCost * c.topk < keys_of_block(c);
}

bool has_sparse_gradients(const Case& c) {
  // Rows of a broadcast dout cannot be zeroed one by one.
  return c.pass != Pass::forward && c.layout != Layout::broadcast &&
         c.heads / c.kv_heads * c.seq_q > 2 * kFewestRows &&
         costs_of(c).gradients > kWholeGroupBudget;
}

double reference_flops(const Case& c) {
  const Costs costs = costs_of(c);
  const double groups = c.batch * c.kv_heads;
  const double forward = std::min(groups * costs.whole_group,
                                  std::max(kBudget, std::min(groups, 2.0) * costs.least_group));
  if (c.pass == Pass::forward) return forward;
  if (has_sparse_gradients(c)) return kGradientsOverForward * forward;
  return forward + std::min(groups * costs.gradients, std::max(2 * kBudget, costs.gradients));
}

std::vector<Group> choose_sample(const Case& c, std::uint64_t seed, bool planted) {
  Draws draws({seed, Stream::sample}, planted);
  const Costs costs = costs_of(c);
  const auto chosen =
      choose_groups(c, static_cast<std::int64_t>(kBudget / costs.least_group), draws);
  const auto rows_each =
      static_cast<std::int64_t>((kBudget / chosen.size() - costs.group) / costs.row);
  const auto affordable = static_cast<std::size_t>(2 * kBudget / costs.gradients);
  const bool sparse = has_sparse_gradients(c);

  std::vector<Group> groups;
  for (std::size_t i = 0; i < chosen.size(); ++i) {
    Group group{chosen[i] / c.kv_heads, chosen[i] % c.kv_heads};
    const std::size_t turn = planted || i > 1 || chosen.size() == 1 ? i : 1 - i;
    const bool whole = c.pass != Pass::forward && !sparse && (turn == 0 || turn < affordable);
    group.gradients = whole || sparse;
    const auto targets =
        planted ? target_rows(c, group.b, group.kv_head) : std::vector<std::int64_t>();
    group.rows = whole ? all_rows(c, group)
                       : some_rows(c, group, std::max(rows_each, kFewestRows), targets, draws);
    groups.push_back(std::move(group));
  }
  std::ranges::sort(groups, {}, [](const Group& g) { return std::pair(g.b, g.kv_head); });
  return groups;
}

bool samples_all_rows(const Case& c) {
  std::int64_t left = 0;
  for (std::int64_t b = 0; b < c.batch; ++b) left += c.heads * lengths_of(c, b).seq_q;
  for (const Group& group : choose_sample(c, 0, false)) {
    if (c.pass == Pass::forward || group.gradients) left -= std::ssize(group.rows);
  }
  return left == 0 && !has_sparse_gradients(c);
}

std::int64_t rows_within(const Case& c, double flops) {
  return std::max(kFewestRows, static_cast<std::int64_t>(flops / costs_of(c).row));
}

std::vector<Group> whole_groups(const Case& c, std::int64_t first, std::int64_t count) {
  std::vector<Group> groups;
  for (std::int64_t i = first; i < std::min(first + count, c.batch * c.kv_heads); ++i) {
    Group group{i / c.kv_heads, i % c.kv_heads, {}, c.pass != Pass::forward};
    group.rows = all_rows(c, group);
    if (!group.rows.empty()) groups.push_back(std::move(group));
  }
  return groups;
}

std::vector<Group> groups_seeing(const Case& c, const std::vector<RowIndex>& keys) {
  std::vector<Group> groups;
  for (auto first = keys.begin(); first != keys.end();) {
    const auto last = std::lower_bound(first, keys.end(), RowIndex{first->b, first->h + 1, 0});
    Group& group = groups.emplace_back(Group{first->b, first->h, {}, true});
    group.rows = all_rows(c, group);
    std::erase_if(group.rows, [&](RowIndex index) {
      const KeyRange seen = keys_of(c, index.b, index.row).hull();
      const auto key = std::lower_bound(first, last, RowIndex{group.b, group.kv_head, seen.begin});
      return key == last || key->row >= seen.end;
    });
    first = last;
  }
  return groups;
}

std::vector<Group> groups_of(const Case& c, const std::vector<RowIndex>& rows) {
  std::vector<Group> groups;
  for (const RowIndex& index : rows) {
    const std::int64_t kv_head = index.h / (c.heads / c.kv_heads);
    if (groups.empty() || groups.back().b != index.b || groups.back().kv_head != kv_head) {
      groups.push_back({index.b, kv_head});
    }
    groups.back().rows.push_back(index);
  }
  return groups;
}

}  // namespace sdpa
