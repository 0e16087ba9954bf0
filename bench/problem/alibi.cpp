#include "bench/problem/alibi.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "bench/problem/band.h"

namespace sdpa {

// Heads past a power of two take every other slope of the next power.
double usual_slope(std::int64_t heads, std::int64_t h) {
  const auto power = static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(heads)));
  return std::exp2(-8 * (h < power ? h + 1.0 : h - power + 0.5) / power);
}

void fill_usual_slopes(Tensor& slopes) {
  const std::int64_t heads = slopes.shape().size[0];
  for (std::int64_t h = 0; h < heads; ++h)
    store(DType::fp32, usual_slope(heads, h), slopes.row(h, 0, 0));
}

double share_within_reach(const Case& c) {
  constexpr double kVanishingBias = 24 * std::numbers::ln2;
  double sum = 0;
  for (std::int64_t h = 0; h < c.heads; ++h)
    sum += std::min(kVanishingBias / usual_slope(c.heads, h) / most_keys(c), 1.0);
  return sum / c.heads;
}

double slope_of(const Case& c, const Tensors& inputs, std::int64_t h) {
  return c.alibi ? load(DType::fp32, inputs.at(Role::alibi_slopes).row(h, 0, 0)) : 0;
}

}  // namespace sdpa
