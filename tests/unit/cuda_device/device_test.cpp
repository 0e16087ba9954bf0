// The real module devices/cuda.so, on the mock GPU.
#include "bench/device/device.h"

#include <gmock/gmock.h>

#include <cstdlib>
#include <thread>

#include "bench/base/errors.h"
#include "bench/base/files.h"
#include "bench/device/open.h"
#include "tests/mock_gpu/mock_gpu.h"

namespace sdpa {
namespace {

void nothing_between(bool /*after_call*/, bool /*before_call*/) {}

using testing::ElementsAre;
using testing::HasSubstr;

const mock::Kernel kAttention{.name = "_Z9attentionILi128EEvv",
                              .time_us = 20,
                              .cold_us = 5,
                              .bf16_flops = 4e9,
                              .ffma = 1000,
                              .cold_bytes = 65536};

// What `action` throws.
std::string error_of(const Call& action) {
  try {
    action();
  } catch (const std::runtime_error& error) {
    return error.what();
  }
  return "nothing";
}

class MockGpu : public testing::Test {
 protected:
  MockGpu() {
    fail_with("");
    unsetenv("SDPA_MOCK_CUDA");
    unsetenv("CUDA_VISIBLE_DEVICES");
    cuStreamCreate(&side_, 0);
  }
  ~MockGpu() override { cuStreamDestroy(side_); }

  static void fail_with(const char* faults) { setenv("SDPA_MOCK_FAULTS", faults, 1); }

  Device& open(DeviceOptions options = {}, int index = 0) {
    device_.reset();
    options.libraries = library_folder();
    device_ = open_device({kDLCUDA, index}, options);
    device_->load_libraries();
    return *device_;
  }

  CUstream stream() { return static_cast<CUstream>(device_->stream()); }
  Round time(const Call& call) { return device_->time_round(call, 500e-6, nothing_between); }

  std::unique_ptr<Device> device_;
  CUstream side_ = nullptr;
  const Call attend_ = [this] { mock::launch(stream(), kAttention); };
  const Call attend_aside_ = [this] { mock::launch(side_, kAttention); };
  const Call fail_ = [] { throw std::runtime_error("the backend failed"); };
};

TEST_F(MockGpu, SaysWhyItCannotOpen) {
  EXPECT_EQ(error_of([&] { open({}, 2); }), "there is no cuda:2: the last visible GPU is cuda:1");
  fail_with("no_gpu");
  EXPECT_THAT(error_of([&] { open(); }), HasSubstr("the NVIDIA driver finds no GPU"));
  fail_with("old_driver");
  EXPECT_THAT(error_of([&] { open(); }), HasSubstr("driver serves CUDA 11"));
  fail_with("exclusive");
  EXPECT_THAT(error_of([&] { open(); }), HasSubstr("default compute mode"));
}

TEST_F(MockGpu, ReturnsToItsContextAfterABackendLeftIt) {
  for (const Timer timer : {Timer::cupti, Timer::events}) {
    Device& device = open({.measure = {.timer = timer}});
    cuCtxSetCurrent(nullptr);
    device.release(device.allocate(1));
    EXPECT_GE(time([&] { attend_(), cuCtxSetCurrent(nullptr); }).median_us, 24.99);
  }
}

TEST_F(MockGpu, KeepsCuptiAfterOneVoidRound) {
  fail_with("dropped_records_once");
  open();
  EXPECT_EQ(time(attend_).timer, "cupti");
}

TEST_F(MockGpu, MovesMemoryAndReportsFailures) {
  Device& device = open();
  std::byte* memory = device.allocate(3);
  std::array bytes{std::byte{1}, std::byte{2}, std::byte{3}};
  device.write(std::array{Device::Copy{memory, bytes}});
  device.fill(memory + 1, std::byte{9}, 1);
  device.read(bytes, memory);
  device.release(memory);
  device.release(device.allocate(0));
  EXPECT_THAT(bytes, ElementsAre(std::byte{1}, std::byte{9}, std::byte{3}));
  EXPECT_THROW(device.allocate(std::size_t{1} << 40), OutOfMemory);
  fail_with("illegal_address");
  EXPECT_THAT(error_of([&] { device.synchronize(); }), HasSubstr("CUDA error 700"));
}

TEST_F(MockGpu, TimesColdByDefaultAndDescribesTheKernel) {
  open({.trace = true});
  const double before_us = now_us();
  const Round round = time(attend_);
  EXPECT_EQ(round.voided, "");
  EXPECT_EQ(round.timer, "cupti");
  EXPECT_EQ(round.median_us, 25);
  EXPECT_EQ(round.calls, 8);
  EXPECT_EQ(round.clock_mhz, 1980);
  EXPECT_FALSE(round.energy_j);
  EXPECT_TRUE(round.cautions.empty());
  ASSERT_EQ(round.kernels.size(), 1);
  EXPECT_EQ(round.kernels[0].name, "void attention<128>()");
  EXPECT_THAT(round.kernels[0].grid, ElementsAre(132, 2, 1));
  EXPECT_EQ(round.kernels[0].registers, 168);
  EXPECT_EQ(round.kernels[0].shared_bytes, 66560);
  ASSERT_EQ(round.trace.size(), 3);
  EXPECT_GT(round.trace[0].start_us, before_us);
  EXPECT_LT(round.trace[0].start_us, now_us());

  open({.measure = {.cache = Cache::warm}});
  EXPECT_EQ(time(attend_).median_us, 20);
}

TEST_F(MockGpu, TimesAllWorkOfAllThreadsAndStreams) {
  fail_with("slow_eviction");  // so that a call that did not wait for it would show
  std::byte* memory = open().allocate(8);
  const Round round = time([&] {
    std::thread(attend_aside_).join();
    cuCtxSynchronize();
    cuMemsetD8Async(reinterpret_cast<CUdeviceptr>(memory), 0, 8, stream());
    cuMemcpyHtoDAsync(reinterpret_cast<CUdeviceptr>(memory), "1234567", 8, stream());
  });
  EXPECT_EQ(round.median_us, 25 + 2 + 3);
  EXPECT_GT(round.span_us, round.median_us);
  EXPECT_EQ(round.kernels.size(), 3);
  device_->release(memory);

  const Round overlapping = time([&] {
    mock::launch(side_, {"long", 5000});
    mock::launch(stream(), {"short", 10});
  });
  EXPECT_EQ(overlapping.median_us, 5000);
}

TEST_F(MockGpu, VoidsRoundsWithBadRecordsAndRecovers) {
  open();
  for (const auto& [fault, reason] : {std::pair{"dropped_records", "dropped 1"},
                                      {"incomplete_record", "dropped 1"},
                                      {"zero_stamps", "no valid times"},
                                      {"no_records", "0 records"}}) {
    fail_with(fault);
    EXPECT_THAT(time(attend_).voided, HasSubstr(reason)) << fault;
    fail_with("");
    EXPECT_EQ(time(attend_).median_us, 25) << fault;
  }
  EXPECT_THAT(error_of([&] { time([] {}); }), HasSubstr("nothing to do"));
  const Call launch_and_fail = [&] { attend_(), fail_(); };
  EXPECT_EQ(error_of([&] { device_->time_round(launch_and_fail, 5e-3, nothing_between); }),
            "the backend failed");
  EXPECT_EQ(time(attend_).median_us, 25);
}

TEST_F(MockGpu, FallsBackToEventsAndSaysWhy) {
  for (const auto& [fault, reason] :
       {std::pair{"cupti_taken", "nsys or ncu"}, {"no_records", "0 records"}}) {
    fail_with(fault);
    open();
    for (const Call& call : {attend_, attend_aside_}) {
      const Round round = device_->time_round(call, 100e-6, nothing_between);
      EXPECT_EQ(round.timer, "events");
      EXPECT_NEAR(round.median_us, 25, 0.01);
      ASSERT_EQ(round.cautions.size(), 1);
      EXPECT_EQ(round.cautions[0].kind, "timer_fallback");
      EXPECT_THAT(round.cautions[0].detail, HasSubstr(reason));
    }
    EXPECT_THAT(device_->count(attend_, DType::bf16).unavailable, HasSubstr(reason));
    device_->start_memory_watch();
    EXPECT_FALSE(device_->peak_extra_memory());
  }
  fail_with("");
  open({.measure = {.timer = Timer::events}});
  EXPECT_EQ(time(attend_).timer, "events");
  EXPECT_TRUE(time(attend_).cautions.empty());
}

TEST_F(MockGpu, EventsCoverOtherStreamsOnADriverWithoutContextEvents) {
  setenv("SDPA_MOCK_CUDA", "12040", 1);
  open({.measure = {.timer = Timer::events}});
  // Shorter and longer than the kernel that holds the harness's stream on a newer driver.
  for (const double time_us : {40.0, 8000.0}) {
    const Round round = device_->time_round([&] { mock::launch(side_, {"aside", time_us}); }, 5e-3,
                                            nothing_between);
    EXPECT_GE(round.median_us, time_us);
    EXPECT_THAT(round.cautions.at(0).detail, HasSubstr("include the host's launch"));
  }
}

TEST_F(MockGpu, TracesOnceAndForgetsWhatRanBetweenRounds) {
  Device& device = open();
  for (int round = 0; round < 3; ++round) {
    device.start_memory_watch();
    for (int call = 0; call < 3000; ++call) mock::launch(side_, {"between rounds"});
    EXPECT_EQ(device.peak_extra_memory(), 0);
    const Round timed = time(attend_);
    EXPECT_EQ(timed.voided, "");
    EXPECT_EQ(timed.median_us, 25);
  }
}

TEST_F(MockGpu, BringsAnIdleClockUpBeforeItTimes) {
  for (const char* faults : {"idle_clock", "idle_clock,no_nvml"}) {
    fail_with(faults);
    open();
    for (int nap = 0; nap < (mock::has_fault("no_nvml") ? 1 : 2); ++nap) {
      ASSERT_LT(mock::clock_share(), 1);
      const Round round = time(attend_);
      EXPECT_EQ(round.median_us, 25) << faults;
      EXPECT_THAT(round.cautions, testing::IsEmpty());
      fail_with("");
      attend_();
      fail_with(faults);
    }
  }
  open();
  EXPECT_NEAR(device_->measure_peaks(Effort::quick).bytes_per_s / mock::kBytesPerS, 1, 1e-3);
}

TEST_F(MockGpu, FlagsARoundAtAClockThatStaysLow) {
  open();
  EXPECT_THAT(time(attend_).cautions, testing::IsEmpty());
  fail_with("stuck_clock");
  EXPECT_THAT(time(attend_).cautions,
              ElementsAre(Caution{"low_clock",
                                  "a round ran at 495 MHz, where the usual clock is 1980 MHz"}));
  open();
  EXPECT_THAT(time(attend_).cautions,
              ElementsAre(Caution{"low_clock",
                                  "a round ran at 495 MHz, where the highest clock is 1980 MHz"}));
  fail_with("");
  EXPECT_THAT(time(attend_).cautions, testing::IsEmpty());
}

TEST_F(MockGpu, ReplaysAGraphOnlyIfItHoldsAllTheWork) {
  Device& device = open({.measure = {.launch = Launch::graph}});
  int calls = 0;
  const Call counted = [&] { ++calls, attend_(), attend_(); };
  EXPECT_EQ(time(counted).median_us, 45);
  EXPECT_EQ(time(counted).span_us, 45);
  EXPECT_EQ(calls, 1);
  device.end_case();
  EXPECT_THAT(error_of([&] { time([&] { attend_(), attend_aside_(); }); }),
              HasSubstr("cannot be captured in a graph: it runs void attention"));
  EXPECT_THAT(error_of([&] { time([] {}); }), HasSubstr("graph is empty"));
  EXPECT_EQ(error_of([&] { time(fail_); }), "the backend failed");
  EXPECT_EQ(time(attend_).median_us, 25);
}

TEST_F(MockGpu, ReadsTheRightGpusStateFromNvml) {
  EXPECT_EQ(open({}, 1).describe().at("driver"), "580.0");
  EXPECT_EQ(time(attend_).clock_mhz, 1755);
  fail_with("power_cap,neighbour");
  const Round round = time(attend_);
  EXPECT_EQ(round.median_us, 25);
  EXPECT_THAT(round.cautions,
              ElementsAre(Caution{"throttled", "power cap"},
                          Caution{"shared_device", "the GPU is also used by process 1073741824"}));
  fail_with("other_container");
  EXPECT_THAT(time(attend_).cautions.at(0).detail, HasSubstr("container, which holds 610 MiB"));
  fail_with("other_container,unknown_memory");
  EXPECT_THAT(time(attend_).cautions, testing::IsEmpty());
  for (const char* fault : {"no_nvml", "nvml_silent"}) {
    fail_with(fault);
    EXPECT_FALSE(open().describe().contains("power_limit"));
    EXPECT_FALSE(time(attend_).clock_mhz);
  }
}

TEST_F(MockGpu, SustainedLoadHeatsAndGivesEnergy) {
  open({.measure = {.load = Load::sustained}});
  int calls = 0;
  const double start_us = now_us();
  const Round round = device_->time_round([&] { ++calls, mock::launch(stream(), {"long", 50e3}); },
                                          50e-3, nothing_between);
  const double joules = mock::kWatts * (now_us() - start_us) / 1e6 / calls;
  EXPECT_EQ(round.median_us, 50e3);
  EXPECT_GT(now_us() - start_us, 2e6);
  // Wide, since the mock runs by the clock of a machine that may be busy.
  EXPECT_THAT(round.energy_j.value_or(0) / joules, testing::DoubleNear(1, 0.5));
}

TEST_F(MockGpu, MeasuresPeaks) {
  const Peaks peaks = open().measure_peaks(Effort::quick);
  EXPECT_NEAR(peaks.flops_per_s.at("bf16") / mock::kHalfFlopsPerS, 1, 1e-3);
  EXPECT_NEAR(peaks.flops_per_s.at("fp16") / mock::kHalfFlopsPerS, 1, 1e-3);
  EXPECT_NEAR(peaks.flops_per_s.at("fp8_e4m3") / mock::kFp8FlopsPerS, 1, 1e-3);
  EXPECT_NEAR(peaks.flops_per_s.at("fp32") / mock::kTf32FlopsPerS, 1 / 3.0, 1e-3);
  EXPECT_NEAR(peaks.bytes_per_s / mock::kBytesPerS, 1, 1e-3);
  EXPECT_NEAR(peaks.cached_bytes_per_s / mock::kCachedBytesPerS, 1, 1e-3);
  EXPECT_DOUBLE_EQ(peaks.launch_us, mock::kLaunchUs);
}

TEST_F(MockGpu, KeepsTheOtherPeaksWhereCublasRefusesFp8) {
  fail_with("no_fp8_product");
  const Peaks peaks = open().measure_peaks(Effort::quick);
  EXPECT_FALSE(peaks.flops_per_s.contains("fp8_e4m3"));
  EXPECT_TRUE(peaks.flops_per_s.contains("bf16"));
}

TEST_F(MockGpu, SeesMemoryThatACallFreesAgain) {
  Device& device = open({.measure = {.counters = true}});
  device.start_memory_watch();
  time([&] {
    std::byte* scratch = device.allocate(4096);
    attend_();
    device.release(scratch);
  });
  EXPECT_EQ(device.peak_extra_memory(), 4096);
  device.start_memory_watch();
  EXPECT_EQ(device.peak_extra_memory(), 0);
  device.start_memory_watch();
  EXPECT_EQ(device.count(attend_, DType::bf16).unavailable, "");
}

TEST_F(MockGpu, CountsOneCallInTheRunsCacheState) {
  Device& device = open({.measure = {.metrics = {"dram__bytes_read.sum", "dram__bytes.sum",
                                                 "lts__t_sector_hit_rate.pct", "dram__bytes_read",
                                                 "dram__bytes.", "no_such.sum", ""}}});
  const Counters counters = device.count(attend_aside_, DType::bf16);
  EXPECT_EQ(executed_flops(counters), 4'000'002'000);
  EXPECT_THAT(counters.tensor_flops_by_type, ElementsAre(testing::Pair("bf16", 4'000'000'000)));
  EXPECT_EQ(counters.dram_bytes, 65536);
  EXPECT_EQ(counters.tensor_pipe, 0.6);
  EXPECT_EQ(counters.occupancy, 0.25);
  EXPECT_EQ(counters.metrics.size(), 3);
  EXPECT_EQ(counters.metrics.at("dram__bytes_read.sum"), 65536);
  EXPECT_EQ(counters.refused_metrics.size(), 4);
  EXPECT_THAT(counters.refused_metrics.at("dram__bytes_read"), HasSubstr("dram__bytes_read.sum"));
  EXPECT_THAT(counters.refused_metrics.at("no_such.sum"), HasSubstr("GH100 has no such metric"));

  // The profiler is off again, even after a failure.
  EXPECT_EQ(error_of([&] { device.count([&] { fail_(); }, DType::bf16); }), "the backend failed");
  EXPECT_EQ(time(attend_).median_us, 25);

  const Counters warm = open({.measure = {.cache = Cache::warm}}).count(attend_, DType::bf16);
  EXPECT_EQ(warm.tensor_flops, 4'000'000'000);
  EXPECT_EQ(warm.dram_bytes, 0);
}

TEST_F(MockGpu, GoesOnWhereItCannotCount) {
  for (const auto& [fault, reason] :
       {std::pair{"counters_forbidden", "NVreg_RestrictProfilingToAdminUsers=0"},
        {"dropped_range", "dropped"}}) {
    fail_with(fault);
    const Counters counters =
        open({.measure = {.metrics = {"dram__bytes.sum"}}}).count(attend_, DType::bf16);
    EXPECT_THAT(counters.unavailable, HasSubstr(reason));
    EXPECT_THAT(counters.refused_metrics.at("dram__bytes.sum"), HasSubstr(reason));
    EXPECT_FALSE(executed_flops(counters));
    EXPECT_EQ(time(attend_).timer, "cupti");
  }
}

TEST_F(MockGpu, ShowsAProfilerOneCallAlone) {
  for (const Cache cache : {Cache::cold, Cache::warm}) {
    open({.measure = {.cache = cache}, .profile = true}).profile(attend_aside_);
    EXPECT_STREQ(mock::take_log(), "profiler start\n_Z9attentionILi128EEvv\nprofiler stop\n");
    EXPECT_EQ(time(attend_).timer, "events");
  }
}

}  // namespace
}  // namespace sdpa
