// The keys that a row sees under top-k.
#pragma once

#include <algorithm>
#include <span>

#include "kernels/common/problem.h"

namespace sdpa::kernels::cpu {

// A row of INDICES, without its padding.
inline std::span<const std::int32_t> chosen_keys(const Problem& p, int b, int position) {
  const auto* first = p.indices.row<const std::int32_t>(b, position, 0);
  const auto* end = first + p.topk;
  if (end[-1] < 0) end = std::partition_point(first, end, [](auto key) { return key >= 0; });
  return {first, end};
}

}  // namespace sdpa::kernels::cpu
