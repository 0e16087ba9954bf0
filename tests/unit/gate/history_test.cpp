#include "bench/gate/history.h"

#include <gtest/gtest.h>

#include <cmath>

#include "bench/gate/change_points.h"
#include "tests/unit/analysis/made_up.h"

namespace sdpa {
namespace {

using namespace made_up;

// Of 40 values that follow `level`, with a wobble of 0.2%.
std::vector<ChangePoint> changes_in(double (*level)(int)) {
  constexpr std::array kWobble{0.002, -0.001, 0.0, -0.002, 0.001};
  std::vector<double> logs(40);
  for (int i = 0; i < 40; ++i) logs[i] = level(i) + kWobble[i % 5];
  return change_points_of(logs, 0.01);
}

TEST(ChangePoints, NoiseSpikesAndShortExcursionsAreNone) {
  EXPECT_TRUE(changes_in([](int) { return 0.0; }).empty());
  EXPECT_TRUE(changes_in([](int i) { return i == 20 ? 0.3 : 0; }).empty());
  EXPECT_TRUE(changes_in([](int i) { return i >= 20 && i < 24 ? 0.1 : 0; }).empty());
}

TEST(ChangePoints, AStepIsPlacedAndMeasured) {
  const auto changes = changes_in([](int i) { return i < 25 ? 0 : 0.03; });
  ASSERT_EQ(changes.size(), 1);
  EXPECT_EQ(changes[0].first, 24);
  EXPECT_EQ(changes[0].last, 25);
  EXPECT_NEAR(changes[0].size, 0.03, 1e-9);
  EXPECT_FALSE(changes[0].is_gradual);
}

TEST(ChangePoints, ALevelCountsFromItsThirdValue) {
  EXPECT_EQ(changes_in([](int i) { return i < 38 ? 0 : 0.1; }).size(), 0);
  EXPECT_EQ(changes_in([](int i) { return i < 37 ? 0 : 0.1; }).size(), 1);
}

TEST(ChangePoints, ACreepIsOneGradualChange) {
  const auto changes = changes_in([](int i) { return 0.005 * i; });
  ASSERT_EQ(changes.size(), 1);
  EXPECT_TRUE(changes[0].is_gradual);
  EXPECT_NEAR(changes[0].size, 0.005 * 39, 0.001);
}

// Twelve nights, given the latest first and each twice. From the seventh, `a` takes 10% longer, and
// all else is new too.
History history_of(double threshold, bool machine_slows = false) {
  HistoryBuilder builder;
  for (int night = 11; night >= 0; --night) {
    const bool is_late = night >= 6;
    Run run = gpu_run({timed("a", is_late ? 110 : 100), timed("b", 100)});
    run.started = "2026-01-" + std::to_string(10 + night);
    run.environment["commit"] = std::to_string(night);
    run.environment["driver"] = run.backends[0].hash = run.backends[1].hash =
        is_late ? "new" : "old";
    if (machine_slows) run.results[0].time->calibration_us = {is_late ? 1.1 : 1.0};
    builder.add(run);
    builder.add(run);
  }
  return std::move(builder).finish(threshold);
}

TEST(History, AChangeNamesItsRunsAndWhatElseChangedForItsBackend) {
  const History history = history_of(0.01);
  EXPECT_EQ(history.runs.size(), 12);
  ASSERT_EQ(history.trends.size(), 1);
  const Trend& trend = history.trends[0];
  EXPECT_EQ(history.series[trend.series].backend, "a");
  EXPECT_EQ(history.runs[trend.last_before].started, "2026-01-15");
  EXPECT_EQ(history.runs[trend.first_after].started, "2026-01-16");
  EXPECT_NEAR(trend.ratio, 1.1, 1e-9);
  ASSERT_EQ(trend.environment.size(), 2);
  EXPECT_EQ(trend.environment[0].what, "a hash");
  EXPECT_EQ(trend.environment[1].what, "driver");
}

TEST(History, AChangeBelowTheThresholdIsLeftOut) { EXPECT_TRUE(history_of(0.11).trends.empty()); }

TEST(History, AMachineThatMovedAlongIsNamed) {
  EXPECT_FALSE(history_of(0.01).trends.at(0).machine);
  EXPECT_NEAR(history_of(0.01, true).trends.at(0).machine.value_or(0), 1.1, 1e-9);
}

}  // namespace
}  // namespace sdpa
