// The CUDA device's plain code: attribution of records, choice of metrics, and strangers on a GPU.
#include <gmock/gmock.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>

#include "bench/device/cuda/attribution.h"
#include "bench/device/cuda/cupti.h"
#include "bench/device/cuda/metrics.h"
#include "bench/device/cuda/monitor.h"
#include "bench/tensor/random.h"

namespace sdpa::cuda {
namespace {

using testing::HasSubstr;

Work work(std::uint32_t correlation, std::uint64_t start_ns, std::uint64_t end_ns,
          std::uint32_t stream = 7, const std::string& name = "kernel") {
  return {correlation, start_ns, end_ns, stream, {name}};
}

// An eviction, then two calls. All kernels have one name, and run long after their launches.
const std::vector<Window> kWindows{{100, 200, false}, {300, 400}, {500, 600}};

Records two_calls() {
  return {.work = {work(4, 9000, 9500), work(1, 1000, 2000), work(2, 3000, 5000),
                   work(3, 4000, 6000, 8)},
          .api_calls = {{4, 600}, {1, 150}, {2, 300}, {3, 350}, {9, 450}}};
}

TEST(Attribution, FollowsLaunchesAndCountsOverlapOnce) {
  const auto [voided, calls] = attribute(two_calls(), kWindows);
  ASSERT_EQ(voided, "");
  ASSERT_EQ(calls.size(), 2);
  EXPECT_EQ(busy_us(calls[0]), 3);
  EXPECT_EQ(busy_us(calls[1]), 0.5);
}

TEST(Attribution, VoidsARoundThatItCannotAccountFor) {
  const auto voided_after = [](const auto& change) {
    Records records = two_calls();
    change(records);
    const Attribution attribution = attribute(records, kWindows);
    EXPECT_TRUE(attribution.calls.empty());
    return attribution.voided;
  };
  EXPECT_EQ(voided_after([](Records& r) { r.dropped = 3; }), "CUPTI dropped 3 records");
  EXPECT_THAT(voided_after([](Records& r) { r.work[2] = work(2, 0, 0); }), HasSubstr("no valid"));
  EXPECT_THAT(voided_after([](Records& r) { r.work[2].end_ns = 1; }), HasSubstr("no valid"));
  // Launched between two calls.
  EXPECT_THAT(voided_after([](Records& r) { r.work[2].correlation = 9; }), HasSubstr("outside"));
  // Another thread launches during the eviction.
  EXPECT_THAT(voided_after([](Records& r) { r.api_calls[3].start_ns = 160; }),
              HasSubstr("2 records for one launch"));
  EXPECT_EQ(voided_after([](Records& r) { r.work.erase(r.work.begin()); }),
            "1 of 2 calls launched nothing");
}

TEST(Attribution, PlacesAGraphsWorkWhateverItsCorrelation) {
  const std::vector<Window> windows{{10, 20, false}, {30, 40}, {50, 60, false}, {70, 80}};
  Records records{.work = {work(1, 1000, 1100), work(3, 5000, 5100)},
                  .api_calls = {{1, 10}, {2, 30}, {3, 50}, {4, 70}}};
  for (const Work& node : {work(4, 2000, 3000), work(1, 6000, 7000), work(0, 7000, 8000)}) {
    records.work.emplace_back(node).in_graph = true;
  }
  const auto [voided, calls] = attribute(records, windows);
  ASSERT_EQ(voided, "");
  EXPECT_EQ(busy_us(calls[0]), 1);
  EXPECT_EQ(busy_us(calls[1]), 2);
  records.work.back().start_ns = 500;
  EXPECT_THAT(attribute(records, windows).voided, HasSubstr("outside"));
}

TEST(Attribution, PlacesWorkWhoseLaunchHasNoRecordOrNoTime) {
  Records records = two_calls();
  records.work[2].correlation = 5;
  records.api_calls[3].start_ns = 0;
  EXPECT_EQ(busy_us(attribute(records, kWindows).calls.at(0)), 3);
  records.work[2].start_ns = 500;  // before the round began
  EXPECT_THAT(attribute(records, kWindows).voided, HasSubstr("outside"));
}

TEST(Attribution, UnionSpanAndTracksHoldOnRandomWork) {
  Draws draws({.seed = 1});
  for (int trial = 0; trial < 300; ++trial) {
    Records records{.api_calls = {{1, 5}}};
    std::vector<bool> busy(400);
    for (std::int64_t i = draws.between(1, 8); i > 0; --i) {
      const std::int64_t start = draws.between(1, 300);
      const std::int64_t end = start + draws.between(1, 90);
      records.work.push_back(work(1, start, end, draws.between(7, 8)));
      std::fill(busy.begin() + start, busy.begin() + end, true);
    }
    const std::vector<Work> call = attribute(records, {{1, 9}}).calls.at(0);
    const auto first = std::find(busy.begin(), busy.end(), true);
    const auto last = std::find(busy.rbegin(), busy.rend(), true).base();
    ASSERT_EQ(busy_us(call), std::count(first, last, true) / 1e3);
    ASSERT_EQ(span_us(call), (last - first) / 1e3);

    std::map<std::string, double> track_ends;
    for (const Span& span : spans_of(call, 1000)) {
      ASSERT_GE(span.start_us + 1e-9, std::max(1.0, track_ends[span.track]));
      track_ends[span.track] = span.start_us + span.duration_us;
    }
  }
}

TEST(Attribution, ListsKernelsPerCall) {
  const auto call = [](std::uint64_t second_end) {
    return std::vector{work(1, 1000, 2000, 7, "split"), work(2, 2000, 2500, 7, "combine"),
                       work(3, 3000, second_end, 7, "split")};
  };
  const std::vector<Kernel> kernels = kernels_of({call(5000), call(90000), call(5000)});
  ASSERT_EQ(kernels.size(), 2);
  EXPECT_EQ(kernels[0].name, "split");
  EXPECT_EQ(kernels[0].launches, 2);
  EXPECT_EQ(kernels[0].time_us, 3);
  EXPECT_EQ(kernels[1].time_us, 0.5);
}

TEST(Allocations, PeakIgnoresMemoryFromBeforeTheWatch) {
  EXPECT_EQ(peak_bytes({{5, 0xa, 70}, {1, 0xf, 0}, {2, 0xa, 100}, {3, 0xb, 20}, {4, 0xa, 0}}), 120);
}

struct Chip {
  const char* name;
  std::vector<std::string> tensor_metrics;
  int scalar_metrics;
};

void PrintTo(const Chip& chip, std::ostream* out) { *out << chip.name; }

class Metrics : public testing::TestWithParam<Chip> {};

// Against the installed CUPTI's own lists.
TEST_P(Metrics, CountEachOperationOnce) {
  load_cupti(13000, true);
  const MetricPlan plan(GetParam().name, {}, {});
  std::vector<std::string> tensor;
  std::map<Metric::Use, int> uses;
  for (const Metric& metric : plan.metrics()) {
    ++uses[metric.use];
    if (metric.use == Metric::Use::tensor) tensor.push_back(metric.name);
  }
  std::vector<std::string> wanted;
  for (const std::string& name : GetParam().tensor_metrics) {
    wanted.push_back("sm__ops_path_tensor_src_" + name + ".sum");
  }
  EXPECT_THAT(tensor, testing::UnorderedElementsAreArray(wanted));
  EXPECT_EQ(uses[Metric::Use::scalar], GetParam().scalar_metrics);
  for (const auto use :
       {Metric::Use::dram, Metric::Use::l2, Metric::Use::tensor_pipe, Metric::Use::occupancy}) {
    EXPECT_EQ(uses[use], 1);
  }
  // One for each tensor metric, and one more: the rest share them.
  EXPECT_LE(plan.passes(), wanted.size() + 1);
}

INSTANTIATE_TEST_SUITE_P(
    Chips, Metrics,
    testing::Values(
        Chip{"GA100",
             {"bf16_dst_fp32", "fp16_dst_fp16", "fp16_dst_fp32", "tf32_dst_fp32", "fp64", "int1",
              "int4", "int8"},
             9},
        Chip{"AD102",
             {"bf16_dst_fp32", "fp16_dst_fp16", "fp16_dst_fp32", "tf32_dst_fp32", "fp64", "fp8",
              "int1", "int4", "int8"},
             9},
        Chip{"GH100", {"bf16_dst_fp32", "fp16", "tf32_dst_fp32", "fp64", "fp8", "int1", "int8"}, 9},
        Chip{"GB100",
             {"bf16_dst_fp32", "fp16_dst_fp16", "fp16_dst_fp32", "tf32_dst_fp32", "fp64",
              "fp4_dst_fp32", "fp4_fp6_fp8_dst_fp16", "fp4_fp6_fp8_dst_fp32", "int8"},
             12}));

const std::set<std::string> kListed{"sm__ops_path_tensor_src_bf16_dst_fp32",
                                    "sm__ops_path_tensor_src_fp16",
                                    "sm__ops_path_tensor_src_fp16_dst_fp32",
                                    "smsp__sass_thread_inst_executed_op_fadd_pred_on",
                                    "smsp__sass_thread_inst_executed_op_ffma_pred_on",
                                    "smsp__sass_thread_inst_executed_op_hfma_pred_on",
                                    "dram__bytes"};

TEST(MetricValues, AreWeightedAndATotalHidesItsParts) {
  const Counters counters =
      counters_from(choose_metrics(kListed), std::vector<double>{0, 137438953472, 1, 10, 100, 64});
  EXPECT_EQ(counters.unavailable, "");
  EXPECT_EQ(counters.tensor_flops, 137438953472);
  EXPECT_THAT(counters.tensor_flops_by_type,
              testing::ElementsAre(testing::Pair("fp16", 137438953472)));
  EXPECT_EQ(counters.scalar_flops, 421);
  EXPECT_EQ(counters.dram_bytes, 64);
}

TEST(MetricValues, PassOverTheDeprecatedTensorPipe) {
  const std::string pipe = "sm__pipe_tensor_cycles_active";
  EXPECT_THAT(choose_metrics({pipe, pipe + "_v2"}),
              testing::ElementsAre(testing::Field(&Metric::name, HasSubstr("_v2."))));
}

TEST(MetricValues, GiveNoPartialSum) {
  const Counters lacking =
      counters_from(choose_metrics(kListed), std::vector<double>{NAN, 8, 1, 10, 100, 64});
  EXPECT_THAT(lacking.unavailable, HasSubstr("no value for sm__ops_path_tensor_src_bf16"));
  EXPECT_FALSE(lacking.tensor_flops || lacking.scalar_flops);
  EXPECT_EQ(lacking.dram_bytes, 64);

  const Counters scalar_only = counters_from(
      choose_metrics({"smsp__sass_thread_inst_executed_op_ffma_pred_on"}), std::vector{8.0});
  EXPECT_THAT(scalar_only.unavailable, HasSubstr("no FLOP counters"));
  EXPECT_FALSE(scalar_only.scalar_flops);
}

TEST(Strangers, AreThoseOutsideTheRunThatAreNotStopped) {
  const std::string root = testing::TempDir() + "strangers" + std::to_string(getpid());
  const auto process = [&](int id, int parent, const char* name, const char* state) {
    const std::string folder = root + "/proc/" + std::to_string(id);
    std::filesystem::create_directories(folder);
    std::ofstream(folder + "/status")
        << "Name:\t" << name << "\nState:\t" << state << "\nPPid:\t" << parent << "\n";
  };
  process(10, 1, "sdpa-bench", "S (sleeping)");
  process(11, 10, "sdpa-bench", "R (running)");
  process(12, 10, "python", "S (sleeping)");
  process(20, 1, "train", "R (running)");
  process(21, 1, "paused", "T (stopped)");
  EXPECT_EQ(strangers_among({10, 11, 12, 21}, 11, root), "");
  EXPECT_EQ(strangers_among({11, 12, 20, 30}, 11, root), "train 20, process 30");
  // The ids are the host's.
  EXPECT_EQ(strangers_among({911, 912, 921}, 11, root), "");
  EXPECT_EQ(strangers_among({911, 912, 920, 921}, 11, root), "a process that is not of this run");
  std::filesystem::remove_all(root);
}

}  // namespace
}  // namespace sdpa::cuda
