#include "bench/gate/time_ratio.h"

#include <algorithm>
#include <cmath>

#include "bench/gate/machine.h"
#include "bench/gate/noise.h"
#include "bench/results/statistics.h"

namespace sdpa {
namespace {

// Standard deviations that a run cannot see in itself: between runs, and between processes where it
// had only one.
struct Unseen {
  double run;
  double process;
};
constexpr Unseen kCpu{0.015, 0.025};
constexpr Unseen kGpu{0.005, 0.01};
constexpr double kUnseenInPairs = 0.001;

// With few sessions Student's t has so long a tail that one odd session hides any slowdown. So the
// truth is taken to lie within this factor of all that the sessions and the rounds allow.
constexpr double kMostBeyondSeen = 1.5;

// No noise makes every round of a run this much slower than the usual round of another.
constexpr double kBeyondAnyNoise = 2.5;

using Range = std::array<double, 2>;

Range range_seen(const Sessions& sessions) {
  Range range = median_interval(pooled(sessions));
  for (const auto& session : sessions) {
    const double middle = median(session);
    range = {std::min(range[0], middle), std::max(range[1], middle)};
  }
  return range;
}

Noise noise_of_one(const Timing& time, const Unseen& unseen) {
  const Sessions sessions = log_rounds(time);
  return noise_of(sessions) + Noise::assumed(unseen.run) +
         Noise::assumed(sessions.size() < 2 ? unseen.process : 0);
}

// Any part of `log_ratio` between the ends of `drift` may be the machine's doing.
TimeRatio ratio_of(double log_ratio, const Noise& noise, const Range& seen, const Range& drift,
                   const TestSettings& test) {
  const auto [fall, rise] = drift;
  const double below = log_ratio - seen[0] + std::log(kMostBeyondSeen);
  const double above = seen[1] - log_ratio + std::log(kMostBeyondSeen);
  const auto interval = [&](double margin) {
    return std::array{std::exp(log_ratio - rise - std::min(margin, below)),
                      std::exp(log_ratio - fall + std::min(margin, above))};
  };
  const double strict = noise.margin(kFalseAlarmChance / test.count);
  const double bar = std::max(std::log1p(test.threshold), std::min(strict, below) + rise) - fall;
  return {.value = std::exp(log_ratio),
          .interval = interval(strict),
          .could_hide = interval(noise.margin(0.025))[1],
          .detectable = std::exp(bar + std::min(noise.margin(0.05), below))};
}

}  // namespace

TimeRatio ratio_between_runs(const Timing& before, const Timing& after,
                             const Interference& interference, const TestSettings& test) {
  const Unseen& unseen = test.on_gpu ? kGpu : kCpu;
  std::optional<double> machine;
  if (const auto old = calibration_of(before), now = calibration_of(after); old && now) {
    machine = *now / *old;
  }
  const double drift = std::log(machine.value_or(1));
  const auto [least, likely, most] = sensitivity_of(before, after);
  const Timing old = net_of_machine(before, likely);
  const Timing now = net_of_machine(after, likely);
  const Range earlier = range_seen(log_rounds(old));
  const Range later = range_seen(log_rounds(now));
  const auto [fall, rise] = std::minmax({(least - likely) * drift, (most - likely) * drift});
  TimeRatio ratio = ratio_of(std::log(now.median_us / old.median_us),
                             noise_of_one(old, unseen) + noise_of_one(now, unseen),
                             {later[0] - earlier[1], later[1] - earlier[0]},
                             {fall - interference.before, rise + interference.after}, test);
  ratio.medians_us = {before.median_us, after.median_us};
  const double least_ratio = std::ranges::min(after.rounds_us) / before.median_us /
                             std::max(machine.value_or(1), 1.0) / kBeyondAnyNoise;
  ratio.interval[0] = std::max(ratio.interval[0], std::min(least_ratio, ratio.value));
  ratio.detectable =
      std::min(ratio.detectable, std::max(ratio.value / least_ratio, 1 + test.threshold));
  ratio.machine = machine;
  return ratio;
}

TimeRatio ratio_between_pairs(const Result& before, const Result& after, const TestSettings& test) {
  Sessions sessions;
  std::array<std::vector<double>, 2> rounds_us;
  const auto add = [&](const Timing& old, const Timing& now) {
    std::ranges::copy(old.rounds_us, std::back_inserter(rounds_us[0]));
    std::ranges::copy(now.rounds_us, std::back_inserter(rounds_us[1]));
    for (auto& session : log_ratios(now, old)) sessions.push_back(std::move(session));
  };
  for (std::size_t i = 0; i < std::min(before.rechecks.size(), after.rechecks.size()); ++i) {
    add(before.rechecks[i], after.rechecks[i]);
  }
  std::optional<double> rechecked;
  if (!sessions.empty()) rechecked = std::exp(median(pooled(sessions)));
  add(before.time.value(), after.time.value());

  const double process = sessions.size() < 2 ? (test.on_gpu ? kGpu : kCpu).process : 0;
  const Noise noise = noise_of(sessions) + Noise::assumed(kUnseenInPairs) +
                      Noise::assumed(process) + Noise::assumed(process);
  TimeRatio ratio = ratio_of(median(pooled(sessions)), noise, range_seen(sessions), {0, 0}, test);
  ratio.medians_us = {median(rounds_us[0]), median(rounds_us[1])};
  ratio.rechecked = rechecked;
  for (const auto& session : sessions)
    ratio.worst_session = std::max(ratio.worst_session, std::exp(median(session)));
  return ratio;
}

}  // namespace sdpa
