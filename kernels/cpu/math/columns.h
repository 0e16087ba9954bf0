// The keys that the columns of a slice's matrices stand for, in ascending order.
#pragma once

#include <span>
#include <vector>

#include "kernels/common/problem.h"

namespace sdpa::kernels::math {

// Columns from `column` on that stand for consecutive keys.
struct KeyRun {
  int column = 0;
  int key = 0;
  int count = 0;
};

class Columns {
 public:
  explicit Columns(const Problem& problem);

  // Takes the keys that any of the queries from `first` to `last` sees.
  void select(const Problem& problem, int b, int first, int last);

  int size() const { return size_; }
  std::span<const std::int32_t> keys() const { return {keys_.data(), keys_.data() + size_}; }
  std::span<const KeyRun> runs() const { return {runs_.data(), runs_.data() + run_count_}; }

  // How many columns stand for keys before this one.
  int before(int key) const;
  // The column of a key that a query has chosen under top-k.
  int of_chosen(int key) const { return column_of_[key]; }

 private:
  void add(KeyRange keys);

  std::vector<std::int32_t> keys_;
  std::vector<KeyRun> runs_;
  std::vector<int> column_of_;  // [seq_kv], under top-k
  int size_ = 0, run_count_ = 0;
};

}  // namespace sdpa::kernels::math
