#include "bench/gate/machine.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numeric>

#include "bench/gate/noise.h"
#include "bench/results/conditions.h"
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

constexpr double kIdleLoad = 0.06;  // Linux counts in ticks, and an idle host reads up to this
// A kernel waits for a thread that has lost its processor, and so loses far more than that share.
constexpr double kSlowdownPerCrowding = 6;
constexpr double kOnASharedGpu = 2.5;
constexpr double kOnSharedMemory = 2;  // for a kernel that does nothing but read
constexpr double kOnASharedCore = 1.05;
constexpr double kPrivateCacheBytes = 512 << 10;

// The share of its time in which main memory could deliver the bytes that no core's cache holds.
double memory_share(const Result& result, const Run& run) {
  if (!run.peaks || !(run.peaks->bytes_per_s > 0)) return 0;
  const double bytes = result.bytes - kPrivateCacheBytes * run.measure.threads;
  return std::clamp(1e6 * bytes / run.peaks->bytes_per_s / result.time->median_us, 0.0, 1.0);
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

double seen_interference(const Result& result, const Run& run) {
  if (std::ranges::count(result.cautions, Caution::kSharedDevice, &Caution::kind) > 0) {
    return std::log(kOnASharedGpu);
  }
  const double load = result.time->other_load.value_or(0) - kIdleLoad;
  if (!(load > 0)) return 0;
  const double threads = std::max(run.measure.threads, 1);
  const double cores =
      std::max(std::strtod(fact_of(run.environment, "cores").c_str(), nullptr), threads);
  // Others take the spare cores first, and there they share only caches and memory.
  const double crowding = std::max(load * cores - (cores - threads), 0.0) / threads;
  return std::log1p(load) + kSlowdownPerCrowding * crowding;
}

double unseen_interference(const Result& result, const Run& run) {
  if (is_cuda(run)) return 0;
  return std::log(std::lerp(kOnASharedCore, kOnSharedMemory, memory_share(result, run)));
}

}  // namespace sdpa
