#include "bench/device/cuda/clock_watch.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

namespace sdpa::cuda {
namespace {

constexpr double kStepUs = 5e3;
constexpr int kPatientSteps = 60;  // without a rise, after which the clock is as high as it gets
constexpr double kReachedShare = 0.97;
constexpr double kUsualShare = 0.9;
// Without NVML there is no telling, so the GPU is woken whenever it may have dozed off.
constexpr double kDozeUs = 1e6;
constexpr double kBlindUs = 0.1e6;

}  // namespace

ClockWatch::ClockWatch(const Gpu& gpu, const Monitor& monitor)
    : gpu_(gpu),
      monitor_(monitor),
      idle_mhz_(monitor.max_clock_mhz().value_or(0) / 3),
      usual_mhz_(idle_mhz_),
      goal_mhz_(kReachedShare *
                monitor.max_clock_mhz().value_or(std::numeric_limits<double>::infinity())) {}

void ClockWatch::spin(double duration_us) const {
  gpu_.make_current();
  gpu_.wait(duration_us);
  gpu_.synchronize();
}

void ClockWatch::bring_up() {
  const std::optional<double> first = monitor_.clock_mhz();
  if (!first) {
    if (!brought_up_us_ || now_us() - *brought_up_us_ > kDozeUs) spin(kBlindUs);
    brought_up_us_ = now_us();
    return;
  }
  double best = *first;
  for (int steps = 0; best < goal_mhz_ && steps < kPatientSteps; ++steps) {
    spin(kStepUs);
    if (const double mhz = monitor_.clock_mhz().value_or(0); mhz > best) best = mhz, steps = 0;
  }
  // A goal that was missed is given up, or a hot GPU would be waited for before every round.
  goal_mhz_ = std::max({best < goal_mhz_ ? 0 : goal_mhz_, kReachedShare * best, idle_mhz_});
  usual_mhz_ = std::max(usual_mhz_, best);
}

std::optional<Caution> ClockWatch::judge(double mhz) {
  usual_mhz_ = std::max(usual_mhz_, mhz);
  if (mhz >= kUsualShare * usual_mhz_) return std::nullopt;
  const bool has_risen = usual_mhz_ > idle_mhz_;
  return Caution{"low_clock", fmt::format("a round ran at {:.0f} MHz, where {} is {:.0f} MHz", mhz,
                                          has_risen ? "the usual clock" : "the highest clock",
                                          has_risen ? usual_mhz_ : 3 * idle_mhz_)};
}

}  // namespace sdpa::cuda
