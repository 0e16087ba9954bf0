#include "bench/run/coordinator/other_load.h"

#include <algorithm>
#include <ctime>

#include "bench/device/host.h"

namespace sdpa {

OtherLoad::OtherLoad(const WorkerPool& pool)
    : pool_(pool), cpus_(usable_cpus()), start_s_(others_s()), start_us_(now_us()) {}

double OtherLoad::others_s() const {
  return busy_seconds(cpus_) - pool_.cpu_seconds() - 1.0 * std::clock() / CLOCKS_PER_SEC;
}

double OtherLoad::share() const {
  const double wall_s = (now_us() - start_us_) / 1e6;
  return std::clamp((others_s() - start_s_) / cpus_.size() / wall_s, 0.0, 1.0);
}

}  // namespace sdpa
