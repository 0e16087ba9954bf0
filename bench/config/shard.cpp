#include "bench/config/shard.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "bench/problem/axes.h"
#include "bench/problem/flops.h"

namespace sdpa {
namespace {

// For each case, its group, counted from 0. The formats of a shape are compared with each other, so
// one machine runs them all. Under `dtype: fp8_e4m3` the twin may have any dtype.
std::vector<std::size_t> groups_of_formats(const std::vector<PlannedCase>& cases) {
  const bool has_fp8 = std::ranges::any_of(
      cases, [](const PlannedCase& planned) { return is_quantised(planned.problem.dtype); });
  std::unordered_map<std::string, std::size_t> places;
  std::vector<std::size_t> groups;
  groups.reserve(cases.size());
  for (const PlannedCase& planned : cases) {
    Case shape = planned.problem;
    shape.kv_dtype.reset();
    shape.kv_scale.reset();
    if (has_fp8) shape.dtype = DType::bf16;
    const std::string id = shape == planned.problem ? planned.id : id_of(shape);
    groups.push_back(places.try_emplace(id, places.size()).first->second);
  }
  return groups;
}

}  // namespace

std::vector<PlannedCase> shard_of(std::vector<PlannedCase> cases, Shard shard) {
  const std::vector<std::size_t> groups = groups_of_formats(cases);
  std::vector<double> costs;
  for (std::size_t i = 0; i < cases.size(); ++i) {
    // The rounds of the smallest case take as long as some gigaFLOPs do.
    const Work rough = rough_work(cases[i].problem);
    costs.resize(std::max(costs.size(), groups[i] + 1));
    costs[groups[i]] += 5e9 + rough.useful + 100.0 * rough.bytes;
  }
  std::vector<std::size_t> order(costs.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t i) { return costs[i]; });

  // The costliest first, each to the shard that has least.
  std::vector<double> loads(shard.count);
  std::vector<bool> mine(costs.size());
  for (const std::size_t i : order) {
    const auto lightest = std::ranges::min_element(loads);
    *lightest += costs[i];
    mine[i] = lightest - loads.begin() == shard.index;
  }
  std::vector<PlannedCase> kept;
  for (std::size_t i = 0; i < cases.size(); ++i) {
    if (mine[groups[i]]) kept.push_back(std::move(cases[i]));
  }
  return kept;
}

}  // namespace sdpa
