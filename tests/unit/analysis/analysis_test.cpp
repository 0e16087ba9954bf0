#include "bench/analysis/analysis.h"

#include <gtest/gtest.h>

#include <cmath>

#include "tests/unit/analysis/made_up.h"

namespace sdpa {
namespace {

using namespace made_up;

Finding gate_stand_in(const Run& /*run*/, bool /*is_part*/) {
  return {Finding::Kind::caution, "the gate"};
}

// A run, kept alive for the analysis that points into it.
struct Analysed {
  explicit Analysed(Run made) : run(std::move(made)), analysis(run, gate_stand_in) {}
  const Analysis* operator->() const { return &analysis; }

  Run run;
  Analysis analysis;
};

// Of the first case, in the order of its ranking.
Words places(const Run& run) {
  const Analysed analysed(run);
  Words words;
  for (const Entry& entry : analysed->cases.at(0).entries) {
    words.push_back(entry.result->backend + ":" + name_of(entry.place));
  }
  return words;
}

Standing standing(const Run& run) { return Analysed(run)->sweeps.at(0).standings.at(0); }

Words findings(const Run& run) {
  const Analysed analysed(run);
  Words words;
  for (const Finding& finding : analysed->findings) {
    words.push_back(name_of(finding.kind) + (": " + finding.title));
  }
  return words;
}

const Words kWins{"a:winner", "b:behind"};
const Words kTies{"a:tie", "b:tie"};

// Two processes on a GPU are taken to differ by a factor of exp(0.03) = 1.0305.
TEST(Ranking, ALeadWithinTheNoiseOfProcessesIsATie) {
  EXPECT_EQ(places(gpu_run({timed("b", 103.0), timed("a", 100)})), kTies);
  EXPECT_EQ(places(gpu_run({timed("b", 103.1), timed("a", 100)})), kWins);
}

// exp(0.09 + 3 µs / 100 µs) = 1.1275.
TEST(Ranking, ProcessesOnACpuDifferMore) {
  for (const auto& [us, wanted] : {std::pair(112.7, kTies), std::pair(112.8, kWins)}) {
    auto run = gpu_run({timed("a", 100), timed("b", us)});
    run.environment["device_id"] = "cpu";
    EXPECT_EQ(places(run), wanted) << us;
  }
}

// Four sessions leave exp(0.015) = 1.0151, and sixteen exp(0.0075), which is below the least 1%.
TEST(Ranking, SessionsNarrowATieDownToOnePercent) {
  const auto against = [](double us, int sessions) {
    return places(gpu_run({timed("a", steady(100, sessions)), timed("b", steady(us, sessions))}));
  };
  EXPECT_EQ(against(101.5, 4), kTies);
  EXPECT_EQ(against(101.6, 4), kWins);
  EXPECT_EQ(against(100.9, 16), kTies);
  EXPECT_EQ(against(101.1, 16), kWins);
}

TEST(Ranking, DriftCancelsOnlyBetweenInterleavedRounds) {
  auto run = gpu_run({timed("a", timing({100, 110, 120, 130, 140, 150})),
                      timed("b", timing({110, 121, 132, 143, 154, 165}))});
  EXPECT_EQ(places(run), kWins);
  mark_not_interleaved(run.results[1]);
  EXPECT_EQ(places(run), kTies);
}

TEST(Ranking, OnlyAResultThatIsOkHasAPlace) {
  for (const Status status : {Status::wrong, Status::crashed, Status::timeout, Status::skipped}) {
    auto run = gpu_run({timed("fast", 1), timed("a", 100)});
    run.results[0].status = status;
    EXPECT_EQ(places(run), (Words{"a:alone", "fast:"})) << name_of(status);
    EXPECT_EQ(standing(run).margin, "the only backend with a time");
  }
}

TEST(Ranking, ATimeFarBeyondThePeaksIsAFaultAndNoWin) {
  auto run = gpu_run({timed("fast", 2), timed("a", 100)});
  run.peaks = peaks();
  EXPECT_EQ(places(run), (Words{"a:alone", "fast:"}));
  EXPECT_EQ(findings(run), Words{"fault: fast has a false time in 1 case"});
  EXPECT_TRUE(
      Analysed(run)->findings[0].items.at(0).text.starts_with("its time of 2.00 µs cannot"));
}

TEST(Ranking, ALossyBackendNeverWinsOverAnExactOne) {
  auto run = gpu_run({timed("coarse", 10), timed("a", 100), timed("b", 200)});
  run.results[0].accuracy = Accuracy::fp8;
  EXPECT_EQ(places(run), (Words{"a:winner", "b:behind", "coarse:lossy"}));
  EXPECT_EQ(standing(run).headline, "a wins");
}

TEST(Ranking, TimesOfUnlikeTimersAreNotCompared) {
  auto run = gpu_run({timed("a", 100), timed("b", 200)});
  run.results[1].time->timer = "events";
  EXPECT_EQ(places(run), (Words{"a:alone", "b:alone"}));
}

TEST(Ranking, SpeedUpsAreOverTheBaseline) {
  auto run = gpu_run({timed("a", 200), timed("b", 50), timed("c", 400)});
  EXPECT_EQ(Analysed(run)->cases[0].find(1)->speedup, 4);
  run.baseline = "c";
  EXPECT_EQ(Analysed(run)->cases[0].find(1)->speedup, 8);
}

TEST(Sweeps, TheMarginIsTheGeometricMeanOverTheClosestRival) {
  const Case small = case_of(512);
  const Standing won =
      standing(gpu_run({timed("a", 100), timed("b", 200), timed("c", 900), timed("a", 10, small),
                        timed("b", 80, small), timed("c", 90, small)}));
  EXPECT_EQ(won.headline, "a wins");
  EXPECT_EQ(won.margin, "4.00× as fast as b");
  EXPECT_EQ(won.detail, "Fastest in both cases.");
}

TEST(Sweeps, LeadsThatCancelAreATie) {
  const Case small = case_of(512);
  EXPECT_EQ(standing(gpu_run({timed("a", 100), timed("b", 200), timed("a", 20, small),
                              timed("b", 10, small)}))
                .winners.size(),
            2);
}

TEST(Sweeps, AreNotWonOnUnderHalfOfTheCases) {
  const Standing won =
      standing(gpu_run({timed("few", 1), timed("a", 100), timed("a", 100, case_of(512)),
                        timed("a", 100, case_of(256))}));
  EXPECT_EQ(won.headline, "a");
  EXPECT_TRUE(won.detail.ends_with("few is 100× as fast on the 1 case that both ran."));
}

TEST(Sweeps, LabelsNameOnlyWhatVaries) {
  const Analysed analysed(gpu_run({timed("a", 1, case_of(512)), timed("a", 1, case_of(1024)),
                                   timed("a", 1, case_of(1024, {.sinks = true}))}));
  const Sweep& sweep = analysed->sweeps.at(0);
  EXPECT_EQ(sweep.fixed, "bf16 batch=1 heads=8 head_dim=64");
  EXPECT_EQ(sweep.cases[2].label, "seq=1024 sinks");
  EXPECT_EQ(sweep.x_axis, "seq");
  EXPECT_EQ(rule_for(sweep, {0, 1}), "sinks=false");
  EXPECT_EQ(rule_for(sweep, {0, 2}), "");
}

TEST(Sweeps, ACaseBoundByComputeOutvotesTwoBoundByMemory) {
  auto run = gpu_run({timed("a", 100)});
  for (const auto& [seq, wanted] :
       {std::pair(1, Metric::tflops), {2, Metric::tflops}, {3, Metric::bandwidth}}) {
    run.results.emplace_back(timed("a", 100, case_of(seq))).useful_flops = 1;
    EXPECT_EQ(Analysed(run)->sweeps.at(0).metric, wanted) << seq;
  }
}

TEST(Sweeps, RefusalsThatDifferOnlyInNumbersAreOne) {
  auto run = gpu_run({untimed("a", Status::unsupported), untimed("b", Status::unsupported),
                      untimed("c", Status::unsupported)});
  run.results[0].reason = "fp16 over 128";
  run.results[1].reason = "fp16 over 256";
  run.results[2].reason = "fp32 over 128";
  const std::vector<Refusal> refusals = Analysed(run)->sweeps.at(0).refusals;
  ASSERT_EQ(refusals.size(), 2);
  EXPECT_EQ(refusals[0].backends.size(), 2);
  EXPECT_TRUE(refusals[0].is_example);
}

// Of 10 long calls and 100 short ones.
Run program_of(const std::vector<Result>& results) {
  auto run = gpu_run(results);
  run.steps = {{"program", {{id_of(case_of(1024)), 10}, {id_of(case_of(64)), 100}}}};
  return run;
}

TEST(Totals, WeighCasesByTheirCalls) {
  const Case tiny = case_of(64);
  const Total total = Analysed(program_of({timed("a", 100), timed("b", 200), timed("a", 40, tiny),
                                           timed("b", 5, tiny)}))
                          ->totals.at(0);
  EXPECT_EQ(total.calls, 110);
  ASSERT_EQ(total.times.size(), 2);
  EXPECT_EQ(total.times[0].us, 2500);
  EXPECT_EQ(total.times[0].largest_share, 0.8);
  EXPECT_EQ(total.times[1].us, 5000);
  EXPECT_EQ(total.standing.value().headline, "b wins");
  EXPECT_EQ(total.standing.value().margin, "2.00× as fast as a");
}

TEST(Totals, ABackendThatLacksAPartHasNone) {
  const Case tiny = case_of(64);
  const Total total =
      Analysed(program_of({timed("a", 100), timed("absent", 1), timed("wrong", 1),
                           timed("a", 40, tiny), untimed("wrong", Status::wrong, tiny)}))
          ->totals.at(0);
  EXPECT_EQ(total.times.size(), 1);
  EXPECT_EQ(total.standing.value().margin, "the only backend that ran every call");
}

TEST(Totals, ARunThatLacksAPartHasNone) {
  EXPECT_TRUE(Analysed(program_of({timed("a", 100)}))->totals.empty());
}

TEST(FeatureCosts, AreTheGeometricMeanOverThePlainestPairs) {
  const Analysed analysed(
      gpu_run({timed("a", 100), timed("a", 200, case_of(1024, {.sinks = true})),
               timed("a", 10, case_of(64)), timed("a", 80, case_of(64, {.sinks = true})),
               timed("a", 1, case_of(32, {.dropout = 0.5})),
               timed("a", 99, case_of(32, {.dropout = 0.5, .sinks = true}))}));
  ASSERT_EQ(analysed->feature_costs.size(), 1);
  const FeatureCost& cost = analysed->feature_costs[0];
  EXPECT_EQ(cost.feature, "sinks=true");
  EXPECT_DOUBLE_EQ(cost.ratio, 4);
  EXPECT_EQ(cost.least, 2);
  EXPECT_EQ(cost.most, 8);
}

TEST(FeatureCosts, DtypesAreSetAgainstTheFirstThatTheRunHas) {
  auto run = gpu_run({timed("a", 300, case_of(64, {.dtype = DType::fp32})),
                      timed("a", 100, case_of(64, {.dtype = DType::fp16}))});
  EXPECT_EQ(Analysed(run)->feature_costs.at(0).feature, "fp32 over fp16");
  run.results.push_back(timed("a", 100, case_of(64)));
  EXPECT_EQ(Analysed(run)->feature_costs.at(1).feature, "fp32 over bf16");
}

TEST(Findings, TheGravestComeFirst) {
  auto run = gpu_run({timed("a", 100), untimed("b", Status::crashed), untimed("c", Status::wrong),
                      untimed("c", Status::wrong, case_of(64))});
  run.results[0].gradients_repeat = false;
  run.results[1].expected = true;
  run.threshold = 0.05;
  EXPECT_EQ(findings(run),
            (Words{"fault: c is wrong on 2 cases", "expected: b crashed on 1 case, as expected",
                   "caution: the gate", "note: a's gradients differ from call to call in 1 case"}));
}

TEST(Findings, AdviceNeedsAClearlyFasterChoice) {
  EXPECT_EQ(findings(gpu_run({timed("torch.auto", 104), timed("torch.cudnn", 100)})), Words{});
  EXPECT_EQ(findings(gpu_run({timed("torch.auto", 106), timed("torch.cudnn", 100)})),
            Words{"advice: torch.auto is slower than torch.cudnn in 1 case. To choose it:"});
}

TEST(Findings, OnlyAWholeRunWithoutFaultsIsVerified) {
  auto run = gpu_run({timed("a", 100), untimed("b", Status::unsupported)});
  EXPECT_TRUE(Analysed(run)->is_verified());
  run.complete = false;
  EXPECT_FALSE(Analysed(run)->is_verified());
  run.complete = true;
  run.results[1].status = Status::wrong;
  run.results[1].expected = true;
  EXPECT_FALSE(Analysed(run)->is_verified());
  EXPECT_FALSE(Analysed(gpu_run({untimed("b", Status::unsupported)}))->is_verified());
}

TEST(Errors, NanInAGradientIsTheWorst) {
  Result result = timed("a", 100);
  result.error = {.relative = 0.5};
  result.gradient_errors = {{"dk", {.relative = NAN}}, {"dq", {.relative = 0.9}}};
  EXPECT_TRUE(std::isnan(Entry{&result}.worst_error().value().relative));
}

}  // namespace
}  // namespace sdpa
