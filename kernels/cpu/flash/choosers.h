// INDICES turned round: for each stretch of queries and each cell of consecutive keys, the queries
// that have chosen any of those keys. Each call makes these lists once for all heads.
#pragma once

#include <memory>
#include <vector>

#include "kernels/cpu/flash/job.h"

namespace sdpa::kernels::cpu {

inline constexpr int kLeastCellKeys = 16, kMostCellKeys = 64;

struct Chooser {
  std::uint64_t keys;  // a bit for each key of the cell
  int query;           // from the stretch's first
  int cell;
};

class Choosers {
 public:
  Choosers(const Problem& problem, const Tiling& tiling);

  // Each part is taken before any list is read, on any thread.
  std::int64_t parts() const { return std::int64_t{problem_.batch} * stretches_; }
  void take(std::int64_t part);

  int cells() const { return cells_; }
  // In the order of their queries. The task is one stretch.
  std::span<const Chooser> of(const Task& task, int cell) const {
    const std::int64_t part =
        std::int64_t{task.b} * stretches_ + task.first_row / problem_.group() / stretch_;
    const List& list = lists_[part * cells_ + cell];
    return {&choosers_[part * capacity_ + list.first], static_cast<std::size_t>(list.size)};
  }

 private:
  struct List {
    int first = 0, size = 0;
    int latest = -1;  // its place among the unsorted
  };

  Problem problem_;
  int cell_keys_, cells_, stretch_, stretches_;
  std::int64_t capacity_;                           // of one stretch
  std::vector<List> lists_;                         // [batch][stretch][cell]
  std::unique_ptr<Chooser[]> unsorted_, choosers_;  // [batch][stretch][capacity]
};

// `tiling`, with cells and stretches if top-k is less work by key than by query.
Tiling with_cells(Tiling tiling, const Problem& problem, const Pass& pass, int threads,
                  std::int64_t l2_bytes);

}  // namespace sdpa::kernels::cpu
