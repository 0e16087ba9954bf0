// An idle GPU lowers its clock, and a few milliseconds of calls do not raise it again.
#pragma once

#include <optional>

#include "bench/device/cuda/gpu.h"
#include "bench/device/cuda/monitor.h"

namespace sdpa::cuda {

class ClockWatch {
 public:
  ClockWatch(const Gpu& gpu, const Monitor& monitor);

  // Keeps the GPU busy with a kernel that draws little power, until its clock is back where this
  // last left it, or has stopped rising.
  void bring_up();
  // "low_clock", where a round ran well below the usual clock: the highest that has been seen.
  std::optional<Caution> judge(double mhz);

 private:
  void spin(double duration_us) const;

  const Gpu& gpu_;
  const Monitor& monitor_;
  double idle_mhz_;  // no working GPU is meant to be this slow
  double usual_mhz_;
  double goal_mhz_;
  std::optional<double> brought_up_us_;  // when, where the clock cannot be read
};

}  // namespace sdpa::cuda
