#include "bench/gate/noise.h"

#include <algorithm>
#include <boost/math/distributions/students_t.hpp>
#include <cmath>

#include "bench/results/statistics.h"

namespace sdpa {
namespace {

constexpr double kKnown = 1e6;  // degrees of freedom

double squared(double x) { return x * x; }

Noise between_rounds(const std::vector<double>& values) {
  const auto [low, high] = median_interval(values);
  return {squared((high - low) / (2 * 1.96)), std::max(1.0, values.size() - 1.0)};
}

// Yuen's variance of the sessions' medians. Where there are enough, the extremes are drawn in, so
// that one disturbed session does not blind the test.
Noise between_sessions(const Sessions& sessions, double centre) {
  std::vector<double> medians;
  for (const auto& session : sessions) medians.push_back(median(session));
  std::ranges::sort(medians);
  const std::size_t count = medians.size();
  const std::size_t cut = count < 3 ? 0 : (count - 3) / 4;
  double squares = 0;
  for (const double value : medians) {
    squares += squared(std::clamp(value, medians[cut], medians[count - 1 - cut]) - centre);
  }
  const double kept = count - 2 * cut;
  return {squares / (kept * (kept - 1)), kept - 1};
}

}  // namespace

Noise Noise::assumed(double deviation) { return {squared(deviation), kKnown}; }

double Noise::margin(double chance) const {
  const boost::math::students_t distribution(freedom);
  return std::sqrt(variance) * quantile(complement(distribution, chance));
}

// The degrees of freedom are Welch and Satterthwaite's.
Noise operator+(const Noise& a, const Noise& b) {
  const double variance = a.variance + b.variance;
  const double doubt = squared(a.variance) / a.freedom + squared(b.variance) / b.freedom;
  return {variance, doubt > 0 ? squared(variance) / doubt : kKnown};
}

Noise noise_of(const Sessions& sessions) {
  const std::vector<double> values = pooled(sessions);
  const Noise rounds = between_rounds(values);
  if (sessions.size() < 2) return rounds;
  const Noise processes = between_sessions(sessions, median(values));
  return processes.variance > rounds.variance ? processes : rounds;
}

}  // namespace sdpa
