// A key's dK and dV are sums over every query row, which is too much for a long case. But a row
// whose dout is zero adds nothing to them. With dout kept on the sampled rows alone, the reference
// of those rows gives the exact gradients of all keys, and every other gradient is zero.
#pragma once

#include <set>
#include <utility>
#include <vector>

#include "bench/problem/inputs.h"
#include "bench/verify/sample.h"

namespace sdpa {

class SparseGradient {
 public:
  SparseGradient(const Case& c, const std::vector<Group>& sample);

  std::size_t rows() const { return rows_.size(); }

  // Zeroes dout outside the sample.
  void thin_out(Tensor& dout) const;

  // Throws Wrong unless dQ is zero outside the sample, or dK or dV outside its groups.
  void require_zeros(Role role, const Tensor& got) const;

 private:
  const Case& case_;
  std::set<RowIndex> rows_;
  std::set<std::pair<std::int64_t, std::int64_t>> groups_;  // batch entry and key head
};

}  // namespace sdpa
