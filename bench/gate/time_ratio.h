// Whether a time has changed: the statistics of the regression gate.
#pragma once

#include <array>
#include <cstddef>
#include <optional>

#include "bench/results/result.h"

namespace sdpa {

// The new time over the old.
struct TimeRatio {
  double value = 1;
  std::array<double, 2> medians_us{};  // the old and the new, of all the rounds behind the ratio
  std::array<double, 2> interval{};    // corrected for the number of tests
  double could_hide = 1;            // the interval's upper end at 95%, as if it were the only test
  double detectable = 1;            // the least ratio that would fail, 19 times in 20
  std::optional<double> machine;    // the same ratio of the calibration workload
  std::optional<double> rechecked;  // the ratio in the rechecks alone
  double worst_session = 1;         // of a pair: the highest ratio in one set of workers
};

struct TestSettings {
  double threshold = 0.05;  // as a share
  std::size_t count = 1;    // of tests that share the chance of a false alarm
  bool on_gpu = false;
};

// That identical code fails the gate, at most.
inline constexpr double kFalseAlarmChance = 0.01;

// The logarithm of the factor by which others may have slowed each side.
struct Interference {
  double before = 0;
  double after = 0;
};

// Between two runs, net of what the machine is seen to have done. The intervals also span what else
// it may have done.
TimeRatio ratio_between_runs(const Timing& before, const Timing& after,
                             const Interference& interference, const TestSettings& test);

// Between two backends of one run, from the ratios of the rounds that ran in the same block.
TimeRatio ratio_between_pairs(const Result& before, const Result& after, const TestSettings& test);

}  // namespace sdpa
