#include "bench/gate/interference.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "bench/results/conditions.h"

namespace sdpa {
namespace {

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

double seen_interference(const Result& result, const Run& run) {
  if (std::ranges::count(result.cautions, "shared_device", &Caution::kind) > 0) {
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
