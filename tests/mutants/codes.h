// Rows of Q, K and V as values: codes times scales, where they are quantised.
#pragma once

#include "kernels/common/problem.h"

namespace sdpa::kernels::mutants {

// Where a row lies in its tensor. `outer` is a batch entry or a page.
struct RowPlace {
  int outer = 0;
  int head = 0;
  int row = 0;
};

// The first `count` values of the row at `offset` in `tensor`, which is p.q, p.k or p.v. Its scales
// are those of `place`, and `unpaged` is where the row would lie without pages.
void load_values(const Problem& p, const Tensor& tensor, std::int64_t offset, RowPlace place,
                 RowPlace unpaged, int count, float* values);

}  // namespace sdpa::kernels::mutants
