#include "bench/verify/sparse_gradient.h"

#include <fmt/format.h>

#include <algorithm>

#include "bench/verify/rows.h"
#include "bench/verify/subject.h"

namespace sdpa {

SparseGradient::SparseGradient(const Case& c, const std::vector<Group>& sample) : case_(c) {
  for (const Group& group : sample) {
    rows_.insert(group.rows.begin(), group.rows.end());
    groups_.emplace(group.b, group.kv_head);
  }
}

void SparseGradient::thin_out(Tensor& dout) const {
  for_each_row(case_, Role::grad_out, dout.shape(), [&](RowIndex index) {
    if (rows_.contains(index)) return;
    std::fill_n(dout.row(index.b, index.h, index.row), dout.shape().row_bytes(), std::byte{0});
  });
}

void SparseGradient::require_zeros(Role role, const Tensor& got) const {
  const Shape& shape = got.shape();
  std::vector<double> values(shape.size[3]);
  for_each_row(case_, role, shape, [&](RowIndex index) {
    if (role == Role::grad_q ? rows_.contains(index) : groups_.contains({index.b, index.h})) return;
    load(shape.dtype, got.row(index.b, index.h, index.row), shape.size[3], values.data());
    const auto stray = std::ranges::find_if(values, [](double x) { return x != 0; });
    if (stray == values.end()) return;
    throw Wrong(fmt::format("{} element {}: got {:.7g}, wanted 0", name_of(role, index),
                            stray - values.begin(), *stray));
  });
}

}  // namespace sdpa
