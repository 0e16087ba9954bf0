#include "bench/verify/bias.h"

#include <algorithm>
#include <cmath>

#include "bench/problem/alibi.h"
#include "bench/problem/band.h"
#include "bench/problem/mask.h"

namespace sdpa {

std::vector<double> bias_of(const Case& c, const Tensors& inputs, RowIndex index,
                            const KeySet& keys, const Distance& distance) {
  const auto [b, h, row] = index;
  std::vector<double> terms = c.mask == MaskKind::none
                                  ? std::vector<double>(keys.size())
                                  : mask_terms(inputs.at(Role::mask), b, h, row, keys);
  if (!c.alibi) return terms;
  const double slope = slope_of(c, inputs, h);
  const std::int64_t diagonal = diagonal_of(c, b, row);
  auto term = terms.begin();
  for (const auto [begin, end] : keys.ranges()) {
    for (std::int64_t key = begin; key < end; ++key)
      *term++ -= slope * (distance ? distance(diagonal - key) : std::abs(diagonal - key));
  }
  return terms;
}

double alibi_reach(const Case& c, const Tensors& inputs, RowIndex index) {
  if (!c.alibi) return 0;
  const std::int64_t diagonal = diagonal_of(c, index.b, index.row);
  const std::int64_t end = keys_of(c, index.b, index.row).hull().end;
  return std::abs(slope_of(c, inputs, index.h)) *
         (std::max(end, diagonal) - std::min<std::int64_t>(diagonal, 0));
}

}  // namespace sdpa
