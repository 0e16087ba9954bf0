#include "bench/gate/comparison.h"

#include <gtest/gtest.h>

#include <cmath>

#include "bench/gate/conclusion.h"
#include "bench/gate/machine.h"
#include "bench/gate/noise.h"
#include "bench/gate/rechecks.h"
#include "tests/unit/analysis/made_up.h"

namespace sdpa {
namespace {

using namespace made_up;

// The quantiles in this file are those of scipy.stats.

TEST(Noise, MarginsAreStudentsQuantiles) {
  EXPECT_NEAR((Noise{4, 4}.margin(0.025)), 2 * 2.776445, 1e-5);
  EXPECT_NEAR(Noise::assumed(1).margin(0.01), 2.326348, 1e-5);
}

TEST(Noise, SumsHaveWelchsDegreesOfFreedom) {
  const Noise sum = Noise{1, 2} + Noise{3, 6};
  EXPECT_EQ(sum.variance, 4);
  EXPECT_EQ(sum.freedom, 16 / (1 / 2.0 + 9 / 6.0));
}

// The sign test's interval of 1 to 9 is 2 to 8.
TEST(Noise, OfOneSessionFollowsFromTheMediansInterval) {
  const Noise noise = noise_of({{1, 2, 3, 4, 5, 6, 7, 8, 9}});
  EXPECT_DOUBLE_EQ(std::sqrt(noise.variance), 3 / 1.96);
  EXPECT_EQ(noise.freedom, 8);
}

// Winsorised to 1, 1, 2, 3, 4, 5, 5, whose squares about 3 sum to 18, over 5 × 4.
TEST(Noise, OneOddSessionInSevenIsDrawnIn) {
  Sessions sessions;
  for (const double value : {0, 1, 2, 3, 4, 5, 100}) sessions.emplace_back(10, value);
  EXPECT_DOUBLE_EQ(noise_of(sessions).variance, 0.9);
  EXPECT_EQ(noise_of(sessions).freedom, 4);
}

// Each steady run on a GPU is taken to be off by 0.5% and 1%: a deviation of √0.00025 for two.
TEST(TimeRatio, OfSteadyRunsHasTheAssumedNoise) {
  const double deviation = std::sqrt(0.00025);
  const TimeRatio ratio = ratio_between_runs(steady(100), steady(110), {}, {.on_gpu = true});
  EXPECT_DOUBLE_EQ(ratio.value, 1.1);
  EXPECT_NEAR(ratio.interval[0], 1.1 / std::exp(2.326348 * deviation), 1e-6);
  EXPECT_NEAR(ratio.interval[1], 1.1 * std::exp(2.326348 * deviation), 1e-6);
  EXPECT_NEAR(ratio.could_hide, 1.1 * std::exp(1.959964 * deviation), 1e-6);
  EXPECT_NEAR(ratio.detectable, 1.05 * std::exp(1.644854 * deviation), 1e-6);
}

// A kernel whose time goes with the square root of the calibration's.
Timing following(double machine) {
  std::vector<double> calibration;
  std::vector<double> rounds;
  for (const double factor : {0.8, 0.9, 1.0, 1.0, 1.1, 1.2}) {
    rounds.push_back(100 * std::sqrt(calibration.emplace_back(machine * factor)));
  }
  Timing time = timing(rounds);
  time.calibration_us = calibration;
  return time;
}

TEST(Machine, ASlowerMachineIsNotASlowerKernel) {
  EXPECT_NEAR(sensitivity_of(following(1), following(1.44)).likely, 0.5, 1e-9);
  const TimeRatio ratio = ratio_between_runs(following(1), following(1.44), {}, {});
  EXPECT_NEAR(ratio.medians_us[1] / ratio.medians_us[0], 1.2, 1e-9);
  EXPECT_NEAR(ratio.value, 1, 1e-9);
}

// Beyond the idle 6%, others take half of 4 cores: the 2 spare ones, or half of each thread's.
TEST(Machine, OthersCostMostWhereNoCoreIsSpare) {
  Result result = timed("a", 100);
  result.time->other_load = 0.56;
  sdpa::Run run{.environment = {{"cores", "4"}}, .measure = {.threads = 2}};
  EXPECT_NEAR(seen_interference(result, run), std::log(1.5), 1e-9);
  run.measure.threads = 4;
  EXPECT_NEAR(seen_interference(result, run), std::log(1.5) + 6 * 0.5, 1e-9);
}

TEST(Outcome, TheWorseOfTwo) {
  const std::array best_first{Outcome::passed, Outcome::inconclusive, Outcome::failed};
  for (std::size_t a = 0; a < 3; ++a) {
    for (std::size_t b = 0; b < 3; ++b) {
      EXPECT_EQ(worse_of(best_first[a], best_first[b]), best_first[std::max(a, b)]);
    }
  }
}

std::string between(const std::vector<Result>& before, const std::vector<Result>& after,
                    double threshold = 0.05) {
  return verdict_text(compare_runs(gpu_run(before), gpu_run(after), threshold));
}

TEST(SeparateRuns, TimesAreHeldToTheThreshold) {
  EXPECT_EQ(between({timed("a", 100)}, {timed("a", 105.1)}), "FAILED: 1 slower.");
  EXPECT_EQ(between({timed("a", 100)}, {timed("a", 104.9)}), "PASSED: 1 unchanged.");
  EXPECT_EQ(between({timed("a", 100)}, {timed("a", 95.3)}), "PASSED: 1 unchanged.");
  EXPECT_EQ(between({timed("a", 100)}, {timed("a", 95.2)}), "PASSED: 1 faster.");
}

TEST(SeparateRuns, ABackendThatHasBegunToRoundCoarselyDoesNotPass) {
  Result lossy = timed("a", 50);
  lossy.accuracy = Accuracy::fp8;
  lossy.notes[kAccuracyNote] = "fp8";
  EXPECT_EQ(between({timed("a", 100)}, {lossy}), "INCONCLUSIVE: 1 newly lossy; 1 faster.");
  EXPECT_EQ(between({lossy}, {lossy}), "PASSED: 1 unchanged.");
}

// Equal times could hide exp(1.96 × √0.00025) − 1 = 3.15%.
TEST(SeparateRuns, RoomForTwiceTheThresholdIsInconclusive) {
  EXPECT_EQ(between({timed("a", 100)}, {timed("a", 100)}, 0.016), "PASSED: 1 unchanged.");
  EXPECT_EQ(between({timed("a", 100)}, {timed("a", 100)}, 0.015), "INCONCLUSIVE: 1 inconclusive.");
}

// Among 100 results it takes exp(3.719 × √0.00025) − 1 = 6.06% to be sure.
TEST(SeparateRuns, ResultsShareTheChanceOfAFalseAlarm) {
  std::vector<Result> before;
  for (int seq = 1; seq <= 100; ++seq) before.push_back(timed("a", 100, case_of(seq)));
  std::vector<Result> after = before;
  after[7].time = steady(106.0);
  EXPECT_EQ(between(before, after), "INCONCLUSIVE: 1 inconclusive, 99 unchanged.");
  after[7].time = steady(106.1);
  EXPECT_EQ(between(before, after), "FAILED: 1 slower, 99 unchanged.");
}

TEST(SeparateRuns, StatusesHaveVerdictsAndTheGravestComeFirst) {
  const Result same = timed("same", 100);
  const Result none = untimed("none", Status::unsupported);
  const Result wrong = untimed("wrong", Status::wrong);
  const Result skipped = untimed("skipped", Status::skipped);
  EXPECT_EQ(between({none, same, untimed("fixed", Status::wrong), skipped, timed("gone", 1), wrong,
                     timed("broken", 1)},
                    {none, same, timed("new", 1), untimed("fixed", Status::ok), skipped, wrong,
                     untimed("broken", Status::unsupported)}),
            "FAILED: 1 broken, 1 faulty, 1 missing, 1 inconclusive, 1 fixed, 1 added, 1 unchanged, "
            "1 untimed.");
  EXPECT_EQ(between({same}, {same, timed("new", 1)}), "PASSED: 1 added, 1 unchanged.");
  EXPECT_EQ(between({same, timed("gone", 1)}, {same}), "FAILED: 1 missing, 1 unchanged.");
  EXPECT_EQ(between({same, wrong}, {same, wrong}), "FAILED: 1 faulty, 1 unchanged.");
}

TEST(SeparateRuns, ComparingNothingFails) {
  EXPECT_EQ(between({untimed("a", Status::unsupported)}, {timed("a", 1)}),
            "FAILED: no result could be compared; 1 fixed.");
}

// The machine drifts by half, under both backends alike.
Timing drifting(double factor) {
  std::vector<double> rounds{100, 110, 120, 130, 140, 150};
  for (double& us : rounds) us *= factor;
  return timing(rounds);
}

Run paired(double factor, const std::vector<double>& rechecks = {}) {
  Run run = gpu_run({timed("a@base", drifting(1)), timed("a", drifting(factor))});
  run.threshold = 0.05;
  for (const double again : rechecks) {
    run.results[0].rechecks.push_back(drifting(1));
    run.results[1].rechecks.push_back(drifting(again));
  }
  return run;
}

TEST(PairedRun, DriftCancels) {
  EXPECT_EQ(outcome_of(paired(1)), Outcome::passed);
  EXPECT_EQ(cases_to_recheck(paired(1)), Words{});
  EXPECT_EQ(between({timed("a", drifting(1))}, {timed("a", drifting(1))}),
            "INCONCLUSIVE: 1 inconclusive.");
}

TEST(PairedRun, ASlowdownFailsOnlyOnceFreshWorkersConfirmIt) {
  EXPECT_EQ(outcome_of(paired(1.2)), Outcome::inconclusive);
  EXPECT_EQ(cases_to_recheck(paired(1.2)), Words{"bf16/1x8x1024x64"});
  EXPECT_EQ(outcome_of(paired(1.2, {1.2})), Outcome::failed);
  EXPECT_EQ(cases_to_recheck(paired(1.2, {1.2})), Words{});
  EXPECT_NE(outcome_of(paired(1.2, {1})), Outcome::failed);
}

TEST(PairedRun, OnlyTheNewCodesFaultsCount) {
  for (const auto& [wrong, wanted] :
       {std::pair("a@base", Outcome::passed), {"a", Outcome::failed}}) {
    auto run = paired(1);
    for (const std::string backend : {"a@base", "a"}) {
      run.results.push_back(backend == wrong ? untimed(backend, Status::wrong, case_of(64))
                                             : timed(backend, 1, case_of(64)));
    }
    EXPECT_EQ(outcome_of(run), wanted) << wrong;
  }
}

TEST(PairedRun, ItsFindingIsAsGraveAsItsOutcome) {
  EXPECT_EQ(gate_finding(paired(1), false).kind, Finding::Kind::note);
  EXPECT_EQ(gate_finding(paired(1.2), false).kind, Finding::Kind::caution);
  EXPECT_EQ(gate_finding(paired(1.2, {1.2}), false).kind, Finding::Kind::fault);
}

TEST(PlainRun, FailsOnAFaultThatIsNotExpected) {
  auto run = gpu_run({timed("a", 100), untimed("b", Status::crashed)});
  EXPECT_EQ(outcome_of(run), Outcome::failed);
  run.results[1].expected = true;
  EXPECT_EQ(outcome_of(run), Outcome::passed);
}

TEST(PlainRun, FailsWhereItVerifiedTooLittle) {
  auto run = gpu_run({timed("a", 100), untimed("b", Status::unsupported)});
  run.results[1].reason = "no fp32";
  EXPECT_EQ(outcome_of(run), Outcome::passed);
  run.backends[1].required = true;
  EXPECT_EQ(shortfalls_of(run), Words{"b verified nothing (no fp32)"});
  EXPECT_EQ(outcome_of(run), Outcome::failed);
  EXPECT_EQ(shortfalls_of(gpu_run({untimed("b", Status::skipped)})), Words{"nothing could be run"});
}

}  // namespace
}  // namespace sdpa
