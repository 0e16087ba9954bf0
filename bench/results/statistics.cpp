#include "bench/results/statistics.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

namespace sdpa {
namespace {

std::vector<double> sorted(std::span<const double> values) {
  std::vector<double> copy(values.begin(), values.end());
  std::ranges::sort(copy);
  return copy;
}

// How many values may be cut from each end. The number below the true median is binomial.
std::size_t trimmed(std::size_t count) {
  double log_chance = -std::numbers::ln2 * count;
  double tail = std::exp(log_chance);
  std::size_t cut = 0;
  for (;; ++cut) {
    log_chance += std::log(static_cast<double>(count - cut) / (cut + 1));
    tail += std::exp(log_chance);
    if (tail > 0.025) return cut;
  }
}

}  // namespace

double median(std::span<const double> values) {
  if (values.empty()) return std::nan("");
  const std::vector<double> ordered = sorted(values);
  return (ordered[(ordered.size() - 1) / 2] + ordered[ordered.size() / 2]) / 2;
}

std::array<double, 2> median_interval(std::span<const double> values) {
  if (values.empty()) return {std::nan(""), std::nan("")};
  const std::vector<double> ordered = sorted(values);
  const std::size_t cut = trimmed(ordered.size());
  return {ordered[cut], ordered[ordered.size() - 1 - cut]};
}

bool is_precise(std::span<const double> rounds, double precision) {
  const auto [low, high] = median_interval(rounds);
  const double middle = median(rounds);
  return std::max(high - middle, middle - low) <= precision * middle;
}

bool is_falling(std::span<const double> rounds) {
  constexpr double kLeastFall = 1.05;
  const std::size_t third = rounds.size() / 3;
  return third >= 2 &&
         std::ranges::min(rounds.first(third)) > kLeastFall * std::ranges::max(rounds.last(third));
}

bool has_fallen(std::span<const double> rounds) {
  constexpr double kLeastFall = 1.1;
  const std::size_t half = rounds.size() / 2;
  return half > 0 &&
         std::ranges::min(rounds.first(std::min<std::size_t>(half, 5))) >
             kLeastFall * median(rounds.last(std::min<std::size_t>(half, kFewestRounds)));
}

bool should_stop(std::span<const double> rounds, double spent_s, const Measure& measure) {
  const auto count = std::ssize(rounds);
  if (count < kFewestRounds) return false;
  if (count >= measure.max_rounds || spent_s + spent_s / count > measure.budget_s) return true;
  return count >= measure.min_rounds && is_precise(rounds, measure.precision);
}

}  // namespace sdpa
