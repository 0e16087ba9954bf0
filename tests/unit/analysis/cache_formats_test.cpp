#include "bench/analysis/cache_formats.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "bench/analysis/recommendation.h"
#include "bench/analysis/routes.h"
#include "bench/results/failure_groups.h"
#include "bench/results/merge.h"
#include "tests/unit/analysis/made_up.h"

namespace sdpa {
namespace {

using namespace made_up;

Case cached(DType kv_dtype, std::int64_t seq = 1024) {
  return case_of(seq, {.kv_dtype = kv_dtype});
}

const Case kInt8 = cached(DType::int8);
const Case kInt4 = cached(DType::int4);
const Case kAllFp8 = case_of(1024, {.dtype = DType::fp8_e4m3});

Result rounding(Result result) {
  result.accuracy = Accuracy::fp8;
  return result;
}

struct Compared {
  explicit Compared(Run made)
      : run(std::move(made)), analysis(run, nullptr), all(format_comparisons_of(analysis)) {}

  // Of the first shape's last format.
  const std::vector<FormatTime>& times() const { return all.at(0).formats.back().times; }

  Run run;
  Analysis analysis;
  std::vector<FormatComparison> all;
};

// Each format's best times, as "int8/token a 2 faster".
Words best_times(const Run& run) {
  const Compared compared(run);
  Words lines;
  for (const FormatComparison& comparison : compared.all) {
    for (const CacheFormat& format : comparison.formats) {
      for (const FormatTime& time : format.times) {
        if (!time.is_best) continue;
        std::string& line = lines.emplace_back(format.name + " " + time.entry->result->backend);
        if (const auto& speedup = time.speedup)
          line += fmt::format(" {:.3g} {}", speedup->value, name_of(speedup->pace));
      }
    }
  }
  return lines;
}

Pace pace_of(const Timing& plain, const Timing& quantised) {
  const Compared compared(gpu_run({timed("a", plain), timed("a", quantised, kInt8)}));
  return compared.times().at(0).speedup.value().pace;
}

TEST(CacheFormats, TheBestOfEachIsSetAgainstTheBestUnquantised) {
  const auto run = gpu_run({timed("a", 130, kInt4), timed("a", 100), timed("b", 400),
                            timed("a", 80, kInt8), timed("b", 50, kInt8)});
  EXPECT_EQ(best_times(run),
            (Words{"bf16 a", "int4/token a 0.769 slower", "int8/token b 2 faster"}));
  const Compared compared(run);
  EXPECT_EQ(compared.times().at(0).own_speedup.value().value, 8);
  EXPECT_EQ(compared.times().at(1).own_speedup.value().value, 1.25);
}

TEST(CacheFormats, AWrongResultGivesTheFormatsLossButNoTime) {
  Result wrong = timed("b", 10, kInt8);
  wrong.status = Status::wrong;
  wrong.error = {.quantisation = 0.01};
  const Compared compared(gpu_run({timed("a", 100), wrong}));
  const CacheFormat& format = compared.all.at(0).formats.at(1);
  EXPECT_FALSE(format.is_verified || !format.times.empty());
  EXPECT_EQ(format.loss, 0.01);
}

TEST(CacheFormats, AChangeOfBackendIsKnownWithTheRefusalBehindIt) {
  const Compared compared(
      gpu_run({timed("a", 100), timed("b", 200), timed("a", 50, kInt4),
               untimed("a", Status::unsupported, kInt8), timed("b", 400, kInt8)}));
  const std::vector<FormatSummary> summaries = format_summaries_of(compared.all);
  EXPECT_TRUE(summaries.at(0).changes_of_backend.empty());
  EXPECT_EQ((summaries.at(1).changes_of_backend.at({"b", "a"})), 1);
  EXPECT_FALSE(compared.times().at(0).own_speedup.value().changes_backend);
  EXPECT_EQ(compared.all[0].formats.at(1).missed, nullptr);
  EXPECT_EQ(compared.all[0].formats.at(2).missed->result->backend, "a");
}

TEST(CacheFormats, AWideIntervalIsNotReadAsNoDifference) {
  const Timing wild = timing({100, 110, 900, 1000, 1100, 1200});
  EXPECT_EQ(pace_of(steady(120), wild), Pace::too_noisy);
  EXPECT_EQ(pace_of(wild, steady(120)), Pace::too_noisy);
}

TEST(CacheFormats, ASweepOfSeveralIsChartedByTimeAndNamesItsBaseline) {
  const Compared mixed(gpu_run({timed("a", 100), timed("a", 50, kInt8)}));
  EXPECT_EQ(mixed.analysis.sweeps.at(0).metric, Metric::time);
  EXPECT_EQ(mixed.analysis.sweeps[0].cases.at(0).label, "bf16");
  EXPECT_EQ(Compared(gpu_run({timed("a", 50, kInt8)})).analysis.sweeps.at(0).metric,
            Metric::tflops);
}

TEST(CacheFormats, AnMlaLayerMayBeGivenMoreThanItsCacheHolds) {
  const auto excess_of = [](std::int64_t latent, std::int64_t dim, std::int64_t dim_v) {
    Case c{.kv_dtype = DType::int8,
           .heads = 8,
           .kv_heads = dim == latent ? 1 : 8,
           .seq_q = 1,
           .seq_kv = 64,
           .head_dim = dim,
           .head_dim_v = dim_v,
           .model = "m"};
    complete(c);
    auto run = gpu_run({timed("a", 50, c)});
    run.models = {{.name = "m", .layers = {{.geometry = {.head_dim = 192}, .latent_dim = latent}}}};
    return Compared(run).all.at(0).latent_excess;
  };
  EXPECT_EQ(excess_of(576, 192, 128), LatentExcess::expanded);
  EXPECT_EQ(excess_of(576, 576, 512), LatentExcess::none);
  EXPECT_EQ(excess_of(288, 288, 256), LatentExcess::counted_twice);
  EXPECT_EQ(excess_of(0, 192, 128), LatentExcess::none);
}

TEST(CacheFormats, ALossyTimeStandsBesideTheExactOneAndIsNoBaseline) {
  EXPECT_EQ(
      best_times(gpu_run({timed("a", 100), rounding(timed("b", 50)), timed("a", 200, kAllFp8),
                          rounding(timed("b", 25, kAllFp8)), rounding(timed("c", 30, kAllFp8))})),
      (Words{"bf16 a", "bf16 b", "fp8_e4m3/head with Q a 0.5 slower",
             "fp8_e4m3/head with Q b 4 faster"}));
  EXPECT_EQ(best_times(gpu_run({rounding(timed("b", 50)), timed("a", 25, kInt8)})),
            (Words{"bf16 b", "int8/token a"}));
}

TEST(CacheFormats, NoDifferenceWithinTheNoiseIsClaimed) {
  EXPECT_EQ(pace_of(steady(103), steady(100)), Pace::within_noise);
  EXPECT_EQ(pace_of(steady(100), steady(103)), Pace::within_noise);
  EXPECT_EQ(pace_of(steady(104), steady(100)), Pace::faster);
  EXPECT_EQ(pace_of(steady(100), steady(104)), Pace::slower);
}

// Round by round, one is a steady 10% faster. But the rounds of two cases are no pairs.
TEST(CacheFormats, RoundsOfTwoCasesAreNotPaired) {
  EXPECT_EQ(pace_of(timing({110, 121, 132, 110, 121, 132}), timing({100, 110, 120, 100, 110, 120})),
            Pace::within_noise);
}

TEST(CacheFormats, WhatTheMachineDidIsNoGainAndNoLoss) {
  const auto beside = [](double us, double calibration_us) {
    Timing time = steady(us);
    time.calibration_us.assign(6, calibration_us);
    return time;
  };
  EXPECT_EQ(pace_of(beside(120, 12), beside(100, 10)), Pace::within_noise);
  EXPECT_EQ(pace_of(beside(100, 10), beside(120, 12)), Pace::within_noise);
  EXPECT_EQ(pace_of(beside(120, 10), beside(100, 12)), Pace::faster);
}

TEST(CacheFormats, TheBaselineHasTheQuerysType) {
  const Case wide = case_of(1024, {.dtype = DType::fp32});
  const Case wide_int8 = case_of(1024, {.dtype = DType::fp32, .kv_dtype = DType::int8});
  EXPECT_EQ(
      best_times(gpu_run({timed("a", 100), timed("a", 200, wide), timed("a", 50, wide_int8)})),
      (Words{"fp32 a", "int8/token a 4 faster"}));
  const Compared alone(gpu_run({timed("a", 100), timed("a", 50, wide_int8)}));
  EXPECT_EQ(alone.all.at(0).shortfall,
            "The run lacks the fp32 cache of this shape. For speed-ups, add default to kv_dtype.");
  EXPECT_FALSE(alone.times().at(0).speedup);
}

TEST(CacheFormats, Fp8IsSetAgainstBf16OrElseFp16) {
  const Result half = timed("a", 200, case_of(1024, {.dtype = DType::fp16}));
  EXPECT_EQ(best_times(gpu_run({half, timed("a", 50, kAllFp8)})),
            (Words{"fp16 a", "fp8_e4m3/head with Q a 4 faster"}));
  EXPECT_EQ(best_times(gpu_run({half, timed("a", 100), timed("a", 50, kAllFp8)})),
            (Words{"bf16 a", "fp8_e4m3/head with Q a 2 faster"}));
}

TEST(CacheFormats, RunsSideBySideAreComparedOnlyOnOneDevice) {
  auto plain = gpu_run({timed("a", 100)});
  auto quantised = gpu_run({timed("a", 50, kInt8)});
  plain.label = "x";
  quantised.label = "y";
  const Compared same(combine({plain, quantised}));
  EXPECT_EQ(same.times().at(0).speedup.value().value, 2);
  EXPECT_FALSE(same.times().at(0).speedup.value().changes_backend);
  EXPECT_EQ(same.times().at(0).own_speedup.value().value, 2);
  quantised.environment["device"] = "Another GPU";
  EXPECT_EQ(best_times(combine({plain, quantised})), (Words{"bf16 a@x", "int8/token a@y"}));
}

TEST(CacheFormats, ManyShapesWithOneFormatEachCompareNothing) {
  std::vector<Result> results{timed("a", 100), timed("a", 50, kInt8)};
  for (int seq = 1; seq <= 25; ++seq) results.push_back(timed("a", 50, cached(DType::int8, seq)));
  EXPECT_EQ(Compared(gpu_run(results)).all.size(), 1);
}

TEST(CacheFormats, ASummaryCountsTheSlowerShapes) {
  const Compared compared(
      gpu_run({timed("a", 100), timed("a", 25, kInt8), timed("a", 100, case_of(64)),
               timed("a", 125, cached(DType::int8, 64))}));
  const FormatSummary summary = format_summaries_of(compared.all).at(0);
  EXPECT_EQ(summary.speedups, (std::vector{4.0, 0.8}));
  EXPECT_EQ(summary.paces, (std::map<Pace, std::size_t>{{Pace::faster, 1}, {Pace::slower, 1}}));
  EXPECT_EQ(summary.slowest, &compared.all.at(1));
}

TEST(CacheFormats, AreNoFeatureCostsAndNoRoutes) {
  const Case blocks = case_of(1024, {.kv_dtype = DType::int8, .kv_scale = KvScale::block32});
  const Compared compared(gpu_run(
      {timed("a", 100), timed("a", 50, kInt8), timed("a", 60, blocks), timed("a", 50, kAllFp8)}));
  EXPECT_TRUE(compared.analysis.feature_costs.empty());
  for (const RankedCase& ranked : compared.analysis.cases)
    EXPECT_EQ(is_pytorch_call(ranked.entries[0]), !is_quantised(ranked.any().problem));
}

TEST(CacheFormats, GainsAreNotAveragedOverThem) {
  auto run =
      gpu_run({timed("a", 100), timed("b", 200), timed("a", 50, kInt8), timed("b", 800, kInt8)});
  run.baseline = "b";
  const Compared compared(run);
  const std::vector<Gain> gains = recommendation_of(compared.analysis).value().gains;
  ASSERT_EQ(gains.size(), 2);
  EXPECT_EQ(gains[1].label, "main int8/token");
  EXPECT_DOUBLE_EQ(gains[0].mean_ratio(), 2);
  EXPECT_DOUBLE_EQ(gains[1].mean_ratio(), 16);
  EXPECT_EQ(compared.analysis.sweeps.at(0).standings.at(0).detail,
            "Fastest in both cases. The margin is a mean over formats of cache.");
}

TEST(CacheFormats, AStepThatSumsSeveralSaysSoAndCountsOnce) {
  auto run = gpu_run({timed("a", 100), timed("a", 50, kInt8)});
  run.steps.assign(2, {"chat", {{run.results[0].id, 2}, {run.results[1].id, 30}}});
  const Compared compared(run);
  ASSERT_EQ(compared.analysis.totals.size(), 1);
  EXPECT_EQ(compared.analysis.totals[0].label, "chat (summed over bf16 and int8/token caches)");
}

// The FLOPs take 10 µs at bf16's peak, and a time is false under a quarter of its roof.
TEST(CacheFormats, CodesMayBeMultipliedTwiceAsFastButMustBeRead) {
  auto run = gpu_run({});
  run.peaks = peaks();
  EXPECT_DOUBLE_EQ(efficiency_of(timed("a", 20, kAllFp8), run).roof.value().share, 0.5);
  EXPECT_NE(why_time_is_false(timed("a", 2), run), "");
  for (const Case& c : {kAllFp8, kInt8}) {
    EXPECT_EQ(why_time_is_false(timed("a", 1.3, c), run), "");
    EXPECT_NE(why_time_is_false(timed("a", 1.2, c), run), "");
    Result reading = timed("a", 24, c);
    reading.bytes = 100'000'000;
    run.measure.cache = Cache::cold;
    EXPECT_NE(why_time_is_false(reading, run), "");
  }
}

TEST(CacheFormats, AMeasuredPeakOfFp8IsItsRoofAndIsNotDoubled) {
  auto run = gpu_run({});
  run.peaks = peaks();
  run.peaks->flops_per_s["fp8_e4m3"] = 2e14;
  EXPECT_DOUBLE_EQ(efficiency_of(timed("a", 20, kAllFp8), run).roof.value().share, 0.25);
  for (const Result& result : {timed("a", 1.2, kAllFp8), rounding(timed("a", 1.2))})
    EXPECT_NE(why_time_is_false(result, run), "");
}

TEST(CacheFormats, FailuresAreGroupedByWhatTheirFormatsShare) {
  const auto shared_by = [](const std::function<bool(const Case&)>& fails) {
    std::vector<Result> results{untimed("a", Status::ok, case_of(64))};
    for (const DType dtype : {DType::int8, DType::int4, DType::fp8_e4m3, DType::fp8_e5m2}) {
      for (const KvScale scale : {KvScale::tensor, KvScale::token, KvScale::block32}) {
        const Case c = case_of(64, {.kv_dtype = dtype, .kv_scale = scale});
        results.push_back(untimed("a", fails(c) ? Status::wrong : Status::ok, c));
      }
    }
    return failure_groups(gpu_run(results), "a", Status::wrong).at(0).shared;
  };
  EXPECT_EQ(shared_by([](const Case& c) { return is_quantised(c); }), Words{"a quantised cache"});
  EXPECT_EQ(shared_by([](const Case& c) { return kv_scale_name(c) == "token"; }),
            Words{"kv_scale=token"});
  EXPECT_EQ(shared_by([](const Case& c) { return c.kv_dtype == DType::int4; }),
            Words{"kv_dtype=int4"});
}

}  // namespace
}  // namespace sdpa
