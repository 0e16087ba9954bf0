#include "bench/gate/calibration.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "bench/gate/noise.h"
#include "bench/results/statistics.h"

namespace sdpa {
namespace {

bool is_calibrated(const Timing& time) {
  return std::ssize(time.rounds_us) >= kFewestRounds &&
         time.calibration_us.size() == time.rounds_us.size() &&
         std::ranges::min(time.calibration_us) > 0;
}

void append_centred_logs(const std::vector<double>& values, std::vector<double>& to) {
  double mean = 0;
  for (const double value : values) mean += std::log(value) / values.size();
  for (const double value : values) to.push_back(std::log(value) - mean);
}

double dot(const std::vector<double>& a, const std::vector<double>& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

}  // namespace

std::optional<double> calibration_of(const Timing& time) {
  const double us = median(time.calibration_us);
  return us > 0 ? std::optional(us) : std::nullopt;
}

// Noise in the calibration flattens the slope of the kernel on the machine, and noise in the kernel
// steepens the reverse fit. The truth lies between the two.
Sensitivity sensitivity_of(const Timing& before, const Timing& after) {
  const Sensitivity unknown;
  if (!is_calibrated(before) || !is_calibrated(after)) return unknown;
  std::vector<double> kernel;
  std::vector<double> machine;
  for (const Timing* time : {&before, &after}) {
    append_centred_logs(time->rounds_us, kernel);
    append_centred_logs(time->calibration_us, machine);
  }
  const double shared = dot(kernel, machine);
  constexpr double kRounding = 1e-12;
  if (!(shared > kRounding)) return unknown;
  const double slope = shared / dot(machine, machine);
  const double reverse = dot(kernel, kernel) / shared;
  const double freedom = kernel.size() - 3.0;
  const double doubt =
      Noise{std::max(reverse - slope, 0.0) * slope / freedom, freedom}.margin(0.025);
  if (slope <= doubt) return unknown;
  return {std::min(slope - doubt, unknown.most), std::min(slope, unknown.most),
          std::min(reverse + doubt, unknown.most)};
}

Timing net_of_machine(Timing time, double power) {
  if (power == 0) return time;
  for (std::size_t i = 0; i < time.rounds_us.size(); ++i) {
    time.rounds_us[i] /= std::pow(time.calibration_us[i], power);
  }
  time.median_us = median(time.rounds_us);
  return time;
}

}  // namespace sdpa
