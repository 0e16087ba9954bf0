#include "bench/config/shard.h"

#include <algorithm>
#include <numeric>

#include "bench/problem/flops.h"

namespace sdpa {

std::vector<PlannedCase> shard_of(std::vector<PlannedCase> cases, Shard shard) {
  std::vector<double> costs;
  costs.reserve(cases.size());
  for (const PlannedCase& planned : cases) {
    // The rounds of the smallest case take as long as some gigaFLOPs do.
    const Work rough = rough_work(planned.problem);
    costs.push_back(5e9 + rough.useful + 100.0 * rough.bytes);
  }
  std::vector<std::size_t> order(cases.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t i) { return costs[i]; });

  // The costliest first, each to the shard that has least.
  std::vector<double> loads(shard.count);
  std::vector<bool> mine(cases.size());
  for (const std::size_t i : order) {
    const auto lightest = std::ranges::min_element(loads);
    *lightest += costs[i];
    mine[i] = lightest - loads.begin() == shard.index;
  }
  std::vector<PlannedCase> kept;
  for (std::size_t i = 0; i < cases.size(); ++i) {
    if (mine[i]) kept.push_back(std::move(cases[i]));
  }
  return kept;
}

}  // namespace sdpa
