#include "kernels/cpu/flash/choosers.h"

#include <bit>
#include <cmath>
#include <numeric>
#include <utility>

#include "kernels/cpu/common/chosen_keys.h"

namespace sdpa::kernels::cpu {
namespace {

// The most cells in which one query has keys.
std::int64_t most_cells(const Problem& p, int cell_keys) {
  // The prefix's end and the band's two ends each cut a block short.
  const std::int64_t blocks = p.topk / p.topk_block + 3;
  const bool is_aligned = p.topk_block % cell_keys == 0 || cell_keys % p.topk_block == 0;
  const int cells_of_block = divide_up(p.topk_block, cell_keys) + (is_aligned ? 0 : 1);
  return std::min<std::int64_t>({blocks * cells_of_block, p.topk, divide_up(p.seq_kv, cell_keys)});
}

// Calls visit(cell, bits) on runs of a query's keys that each lie in one cell. A block's keys are
// together and ascend, so the two ends of a run within a block vouch for the rest.
template <class Visit>
void for_each_run(std::span<const std::int32_t> keys, int block, int cell_keys,
                  const Visit& visit) {
  const int shift = std::countr_zero(static_cast<unsigned>(cell_keys));
  const auto visit_run = [&](int key, int count) {
    visit(key >> shift, ~std::uint64_t{0} >> (kMostCellKeys - count) << (key & (cell_keys - 1)));
  };
  // A run of this many that starts at a multiple never leaves its block or its cell.
  const int usual = std::gcd(block, cell_keys);
  for (const std::int32_t *at = keys.data(), *end = at + keys.size(); at < end;) {
    for (; end - at >= usual && (*at & (usual - 1)) == 0 && at[usual - 1] == *at + usual - 1;
         at += usual) {
      __builtin_prefetch(at + keys.size());
      visit_run(*at, usual);
    }
    if (at == end) return;
    int count = static_cast<int>(std::min<std::ptrdiff_t>(usual - (*at & (usual - 1)), end - at));
    while (at[count - 1] != *at + count - 1) count /= 2;
    visit_run(*at, count);
    at += count;
  }
}

// The work on a query that picks from `seen` keys, counted in products of a row with a key.
double work_by_query(const Problem& p, double seen) {
  constexpr double kFetchRows = 6;  // as many rows cost what it does to fetch their key
  const double per_row = p.group() > 32 ? 1.1 : 1.5;
  return std::min<double>(p.topk, seen) * (kFetchRows + per_row * p.group());
}

double work_by_key(const Problem& p, const Pass& pass, const Tiling& tiling, int seq_q,
                   double seen) {
  constexpr double kMoveKeys = 10;  // as many keys cost what it does to fetch a row and its sums
  const double pack_rows = 12 + pass.patch_side / 2.0;
  const int cell = tiling.cell_keys, block = p.topk_block;
  double blocks_in_cell = 1;
  if (block % cell != 0) blocks_in_cell = 1.0 * cell / block + (cell % block == 0 ? 0 : 1);
  const double missed = std::pow(std::max(0.0, 1 - p.topk / seen), blocks_in_cell);
  const int stretch = std::clamp(seq_q, 1, tiling.stretch);
  const double packed = 1 - std::pow(missed, stretch);
  return std::ceil(seen / cell) *
         ((1 - missed) * p.group() * (cell + kMoveKeys) + packed * cell * pack_rows / stretch);
}

// The sum over all queries, from a few of them.
template <class Work>
double estimate(const Problem& p, const Work& work) {
  constexpr int kSamples = 8;
  double sum = 0;
  for (int b = 0; b < (p.host_lengths != nullptr ? p.batch : 1); ++b) {
    const Band band = p.host_band(b);
    for (int i = 0; i < kSamples; ++i) {
      const auto query = static_cast<int>((i + 0.5) * band.seq_q / kSamples);
      sum += band.seq_q * work(band.seq_q, std::max(1, count_seen(band, query, query)));
    }
  }
  return sum;
}

}  // namespace

Choosers::Choosers(const Problem& problem, const Tiling& tiling)
    : problem_(problem),
      cell_keys_(tiling.cell_keys),
      cells_(divide_up(problem.seq_kv, cell_keys_)),
      stretch_(tiling.stretch),
      stretches_(divide_up(problem.seq_q, stretch_)),
      capacity_(stretch_ * most_cells(problem, cell_keys_)),
      lists_(parts() * cells_),
      unsorted_(std::make_unique_for_overwrite<Chooser[]>(parts() * capacity_)),
      choosers_(std::make_unique_for_overwrite<Chooser[]>(parts() * capacity_ + 1)) {}

void Choosers::take(std::int64_t part) {
  const auto b = static_cast<int>(part / stretches_);
  const auto first = static_cast<int>(part % stretches_) * stretch_;
  const int queries = std::min(stretch_, problem_.host_band(b).seq_q - first);
  const std::span<List> lists(&lists_[part * cells_], cells_);
  Chooser* const unsorted = &unsorted_[part * capacity_];
  std::ranges::fill(lists, List{});
  int count = 0;
  for (int query = 0; query < queries; ++query) {
    const int own = count;
    for_each_run(chosen_keys(problem_, b, first + query), problem_.topk_block, cell_keys_,
                 [&](int cell, std::uint64_t keys) {
                   List& list = lists[cell];
                   if (list.latest < own) {
                     unsorted[list.latest = count++] = {0, query, cell};
                     ++list.size;
                   }
                   unsorted[list.latest].keys |= keys;
                 });
  }
  int start = 0;
  for (List& list : lists) start += std::exchange(list, {.first = start}).size;
  for (const Chooser& chooser : std::span(unsorted, count)) {
    List& list = lists[chooser.cell];
    choosers_[part * capacity_ + list.first + list.size++] = chooser;
  }
}

Tiling with_cells(Tiling tiling, const Problem& problem, const Pass& pass, int threads,
                  std::int64_t l2_bytes) {
  constexpr int kTasksPerThread = 4;
  // A stretch's queries and sums take two thirds of L2.
  const std::int64_t row_bytes =
      (padded(problem.head_dim) + padded(problem.head_dim_v) + kPadding) * 4;
  const std::int64_t fitting = l2_bytes * 2 / 3 / row_bytes / problem.group();
  if (fitting < 2 || problem.seq_q < 2) return tiling;
  const std::int64_t stretches =
      std::max(divide_up<std::int64_t>(problem.seq_q, fitting),
               divide_up<std::int64_t>(threads > 1 ? kTasksPerThread * threads : 1,
                                       std::int64_t{problem.batch} * problem.kv_heads));
  Tiling by_key = tiling;
  by_key.stretch = static_cast<int>(divide_up<std::int64_t>(problem.seq_q, stretches));
  by_key.block_rows = round_up(by_key.stretch * problem.group(), tiling.panel_rows);
  double least =
      estimate(problem, [&](int /*seq_q*/, double seen) { return work_by_query(problem, seen); });
  for (by_key.cell_keys = std::max(kLeastCellKeys, pass.patch_side);
       by_key.cell_keys <= kMostCellKeys; by_key.cell_keys *= 2) {
    const double work = estimate(problem, [&](int seq_q, double seen) {
      return work_by_key(problem, pass, by_key, seq_q, seen);
    });
    if (work >= least) continue;
    least = work;
    tiling = by_key;
  }
  return tiling;
}

}  // namespace sdpa::kernels::cpu
