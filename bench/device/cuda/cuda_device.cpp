#include <cudaProfiler.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <thread>
#include <utility>

#include "bench/device/cuda/activity.h"
#include "bench/device/cuda/clock_watch.h"
#include "bench/device/cuda/counters.h"
#include "bench/device/cuda/cupti.h"
#include "bench/device/cuda/graph.h"
#include "bench/device/cuda/monitor.h"
#include "bench/device/cuda/peaks.h"
#include "bench/device/cuda/stopwatch.h"
#include "bench/device/cuda/toolkit.h"
#include "bench/device/driver.h"
#include "bench/device/module.h"
#include "bench/device/nvtx.h"
#include "bench/results/statistics.h"

namespace sdpa::cuda {
namespace {

// An H100 keeps its clock for some tens of milliseconds of full load, so a burst is well under
// that, and the GPU rests for twice as long before it.
constexpr double kRoundS = 4e-3;
constexpr double kLongestRestS = 0.1;
constexpr int kMostCalls = 32;
constexpr double kFirstHeatS = 2;  // before a worker's first sustained round
constexpr double kHeatS = 0.25;
constexpr double kMeteredS = 0.6;
constexpr double kBatchS = 20e-3;

class CudaDevice final : public Device {
 public:
  CudaDevice(int index, const DeviceOptions& options)
      : index_(index), options_(options), gpu_(index), monitor_(gpu_.bus_id()) {
    if (options.measure.cache == Cache::cold) {
      // L2 does not simply drop its oldest line, so its own size would not do.
      ballast_bytes_ = 3 * gpu_.l2_bytes();
      ballast_.reset(cuda::allocate(ballast_bytes_));
      gpu_.scramble(ballast_.get(), ballast_bytes_, 0, Gpu::kReadableBits);
      gpu_.synchronize();
    }
  }

  Facts load_libraries() override {
    if (options_.profile) {
      no_cupti_ = "--profile leaves CUPTI to the profiler";
      return {};
    }
    try {
      const std::string version = load_cupti(driver_version(), options_.measure.counters);
      claim_cupti();
      // Tracing slows every launch, so it stays off where the events are to time them.
      no_cupti_ = options_.measure.timer == Timer::cupti ? try_cupti(gpu_) : "";
      if (no_cupti_.empty()) return {{"cupti", version}};
      stop_tracing();
    } catch (const std::runtime_error& error) {
      no_cupti_ = error.what();
    }
    return {{"cupti", "unavailable: " + no_cupti_}};
  }

  DLDevice id() const override { return {kDLCUDA, index_}; }
  void* stream() override { return gpu_.stream(); }

  Facts describe() override {
    std::array<char, 256> name{};
    SDPA_CUDA(cuDeviceGetName, name.data(), name.size(), gpu_.device());
    std::size_t memory = 0;
    SDPA_CUDA(cuDeviceTotalMem, &memory, gpu_.device());
    const std::string cuda = cuda_version_text(driver_version());
    Facts facts = monitor_.describe();
    facts.insert(
        {{"device", name.data()},
         {"driver", "for CUDA " + cuda},  // unless NVML gave its version
         {"cuda", cuda},
         {"runtime", toolkit_version() != 0 ? cuda_version_text(toolkit_version()) : "none"},
         {"capability", fmt::format("{}.{}", gpu_.capability() / 10, gpu_.capability() % 10)},
         {"multiprocessors",
          std::to_string(gpu_.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT))},
         {"memory", fmt::format("{} MiB", memory >> 20)},
         {"cache", fmt::format("{:.1f} MiB", gpu_.l2_bytes() / 1048576.0)}});
    if (std::string why = why_no_native_backends(driver_version()); !why.empty()) {
      facts[kNoNativeBackends] = std::move(why);
    }
    return facts;
  }

  Peaks measure_peaks(Effort effort) override {
    const auto time_one = [&](const Call& call) {
      clock_.bring_up();
      return time({.call = call});
    };
    return cuda::measure_peaks(gpu_, time_one, effort != Effort::full);
  }

  // Reads what L2 holds, so that it follows the clock and not the memory's temperature.
  double calibrate(std::optional<int>) override {
    const std::size_t bytes = gpu_.l2_bytes() / 4;
    if (!calibration_) {
      calibration_.reset(cuda::allocate(bytes));
      gpu_.scramble(calibration_.get(), bytes, 0, Gpu::kReadableBits);
    }
    if (options_.measure.load == Load::burst) clock_.bring_up();
    const Round round =
        time({.call = [&] { gpu_.read(calibration_.get(), bytes, 64); }, .calls = 3});
    if (!round.voided.empty()) throw std::runtime_error(round.voided);
    return round.median_us;
  }

  std::byte* allocate(std::size_t bytes) override {
    gpu_.make_current();
    return cuda::allocate(bytes);
  }

  void release(std::byte* memory) noexcept override { cuda::release(memory); }

  // On the harness's stream, so that they follow its work: the default stream's would not.
  void write(std::span<const Copy> copies) override {
    for (const auto& [to, from] : copies) {
      SDPA_CUDA(cuMemcpyHtoDAsync, address_of(to), from.data(), from.size(), gpu_.stream());
    }
    gpu_.synchronize();
  }

  void read(std::span<std::byte> to, const std::byte* from) override {
    gpu_.synchronize();
    SDPA_CUDA(cuMemcpyDtoHAsync, to.data(), address_of(from), to.size(), gpu_.stream());
    gpu_.synchronize();
  }

  void fill(std::byte* to, std::byte value, std::size_t bytes) override {
    SDPA_CUDA(cuMemsetD8Async, address_of(to), std::to_integer<unsigned char>(value), bytes,
              gpu_.stream());
    gpu_.synchronize();
  }

  void synchronize() override { gpu_.synchronize(); }

  void start_memory_watch() override {
    if (no_cupti_.empty()) allocations_.emplace();
  }

  std::optional<std::int64_t> peak_extra_memory() override {
    if (!allocations_) return std::nullopt;
    const auto peak = allocations_->peak();
    allocations_.reset();
    return peak;
  }

  Round time_round(const Call& eager_call, double call_s, const Between& between) override {
    call_s = std::max(call_s, 1e-6);
    Series series{.call = as_launched(eager_call),
                  .calls = static_cast<int>(std::clamp<double>(kRoundS / call_s, 1, kMostCalls)),
                  .trace = options_.trace};
    if (ballast_) series.before_each = [this] { evict_cache(); };

    std::optional<double> energy_j;
    if (options_.measure.load == Load::sustained) {
      energy_j = heat(series.call, call_s);
    } else {
      std::this_thread::sleep_for(
          std::chrono::duration<double>(std::min(2 * series.calls * call_s, kLongestRestS)));
      clock_.bring_up();
    }
    // These calls also take L2 and the instruction caches back from the previous backend.
    const bool leads_in = call_s < kRoundS;
    if (leads_in) series.host_us = lead_in(series.call, 1 + series.calls / 4);
    bool after_call = leads_in || options_.measure.load == Load::sustained;
    series.aside = [&] { between(std::exchange(after_call, true), true); };

    const std::optional<double> first_mhz = monitor_.clock_mhz();
    Round round = time(series);
    if (leads_in) round.host_us = series.host_us;
    round.energy_j = energy_j;
    round.clock_mhz = monitor_.clock_mhz();
    round.cautions = monitor_.cautions();
    if (first_mhz && round.clock_mhz) {
      const auto low = clock_.judge(std::min(*first_mhz, *round.clock_mhz));
      if (low) round.cautions.push_back(*low);
    }
    if (const auto fallback = timer_fallback()) round.cautions.push_back(*fallback);
    between(true, false);
    return round;
  }

  Call as_launched(const Call& call) override {
    if (options_.measure.launch == Launch::eager) return call;
    if (!graph_) graph_.emplace(gpu_, call, no_cupti_.empty());
    return [this] { graph_->launch(); };
  }

  void end_case() override {
    graph_.reset();
    allocations_.reset();
  }

  Counters count(const Call& call, DType /*dtype*/) override {
    allocations_.reset();
    if (!no_cupti_.empty()) return uncounted(no_cupti_);
    if (!no_plan_.empty()) return uncounted(no_plan_);
    try {
      require_range_profiler();
      gpu_.synchronize();
      stop_tracing();
      if (!plan_) plan_ = plan_metrics(gpu_, options_.measure.metrics);
      return count_call(gpu_, *plan_, [&] { set_cache(call); }, call);
    } catch (const CuptiError& error) {
      if (!plan_) no_plan_ = error.what();
      return uncounted(error.what());
    }
  }

  void profile(const Call& eager_call) override {
    const Call call = as_launched(eager_call);
    set_cache(call);
    gpu_.synchronize();
    check(cuProfilerStart(), "cuProfilerStart");
    try {
      const NvtxRange range(kProfiledCall);
      call();
      gpu_.synchronize();
    } catch (...) {
      cuProfilerStop();
      throw;
    }
    check(cuProfilerStop(), "cuProfilerStop");
  }

 private:
  bool times_by_cupti() const {
    return options_.measure.timer == Timer::cupti && no_cupti_.empty();
  }

  Round time(const Series& series) const {
    return times_by_cupti() ? time_by_cupti(gpu_, series) : time_by_events(gpu_, series);
  }

  std::optional<Caution> timer_fallback() const {
    if (times_by_cupti()) return std::nullopt;
    const bool with_host = events_include_host();
    const bool chosen = options_.measure.timer == Timer::events;
    if (chosen && !with_host) return std::nullopt;
    return Caution{
        "timer_fallback",
        fmt::format("timed by CUDA events{}{}",
                    with_host ? ", which before CUDA 12.5 include the host's launch and wait" : "",
                    chosen ? "" : ": " + no_cupti_)};
  }

  // By reading: written lines would stay dirty, and the next kernel would pay for them.
  void evict_cache() const { gpu_.read(ballast_.get(), ballast_bytes_); }

  void set_cache(const Call& call) const {
    if (ballast_) {
      evict_cache();
    } else {
      call();
    }
  }

  // Returns the host's time inside a call.
  double lead_in(const Call& call, int calls) const {
    std::vector<double> calls_us(calls);
    for (double& call_us : calls_us) {
      const double start_us = now_us();
      call();
      call_us = now_us() - start_us;
      gpu_.synchronize();
    }
    return median(calls_us);
  }

  // Calls back to back, and returns the seconds that each took.
  double run_for(const Call& call, double call_s, double duration_s) const {
    const auto batch = static_cast<std::int64_t>(std::ceil(kBatchS / call_s));
    const double start_us = now_us();
    std::int64_t calls = 0;
    do {
      for (std::int64_t i = 0; i < batch; ++i) call();
      calls += batch;
      gpu_.synchronize();
    } while (now_us() - start_us < duration_s * 1e6);
    return (now_us() - start_us) / 1e6 / calls;
  }

  // Returns the joules of one call.
  std::optional<double> heat(const Call& call, double call_s) {
    double each_s = run_for(call, call_s, std::exchange(heat_s_, kHeatS));
    const auto watts = monitor_.watts_during([&] { each_s = run_for(call, call_s, kMeteredS); });
    if (!watts) return std::nullopt;
    return *watts * each_s;
  }

  Counters uncounted(const std::string& why) const {
    Counters counters{.unavailable = why};
    for (const std::string& name : options_.measure.metrics) counters.refused_metrics[name] = why;
    return counters;
  }

  int index_;
  DeviceOptions options_;
  Gpu gpu_;
  Monitor monitor_;
  ClockWatch clock_{gpu_, monitor_};
  std::string no_cupti_ = "CUPTI is not loaded";  // why it cannot be used, or empty
  Memory ballast_;                                // where the cache is to be cold
  std::size_t ballast_bytes_ = 0;
  Memory calibration_;
  double heat_s_ = kFirstHeatS;
  std::optional<MetricPlan> plan_;
  std::string no_plan_;  // why none could be made, so that tracing is not stopped for another try
  std::optional<Graph> graph_;
  std::optional<AllocationWatch> allocations_;
};

}  // namespace
}  // namespace sdpa::cuda

sdpa::Device* sdpa_open_cuda_device(int index, const sdpa::DeviceOptions& options) {
  return new sdpa::cuda::CudaDevice(index, options);
}
