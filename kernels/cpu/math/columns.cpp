#include "kernels/cpu/math/columns.h"

#include <algorithm>
#include <numeric>

#include "kernels/cpu/common/chosen_keys.h"

namespace sdpa::kernels::math {

Columns::Columns(const Problem& problem)
    : keys_(problem.seq_kv),
      runs_(problem.topk > 0 ? problem.seq_kv / 2 + 1 : 2),
      column_of_(problem.topk > 0 ? problem.seq_kv : 0) {}

void Columns::select(const Problem& problem, int b, int first, int last) {
  size_ = run_count_ = 0;
  if (problem.topk == 0) {
    const Band band = problem.band(b);
    add({0, band.prefix_end()});
    add({std::max(band.keys(first).begin, band.prefix_end()), band.keys(last).end});
    return;
  }
  constexpr int kUnseen = -1;
  std::ranges::fill(column_of_, kUnseen);
  for (int query = first; query <= last; ++query) {
    for (const int key : cpu::chosen_keys(problem, b, query)) column_of_[key] = 0;
  }
  for (int key = 0; key < problem.seq_kv; ++key) {
    if (column_of_[key] == kUnseen) continue;
    column_of_[key] = size_;
    add({key, key + 1});
  }
}

int Columns::before(int key) const {
  const auto all = keys();
  return static_cast<int>(std::ranges::lower_bound(all, key) - all.begin());
}

void Columns::add(KeyRange keys) {
  const int count = keys.end - keys.begin;
  if (count <= 0) return;
  if (size_ == 0 || keys_[size_ - 1] + 1 < keys.begin) runs_[run_count_++] = {size_, keys.begin};
  runs_[run_count_ - 1].count += count;
  std::iota(keys_.data() + size_, keys_.data() + size_ + count, keys.begin);
  size_ += count;
}

}  // namespace sdpa::kernels::math
