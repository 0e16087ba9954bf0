#include "bench/device/cpu/cpu_device.h"

#include <fmt/core.h>
#include <malloc.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/utsname.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>

#include "bench/base/errors.h"
#include "bench/device/cpu/calibration.h"
#include "bench/device/cpu/loops.h"
#include "bench/device/cpu/model_cache.h"
#include "bench/device/cpu/peaks.h"
#include "bench/device/cpu/perf.h"
#include "bench/device/cpu/threads.h"
#include "bench/device/host.h"
#include "bench/device/nvtx.h"
#include "bench/results/statistics.h"

namespace sdpa::cpu {
namespace {

constexpr double kRoundUs = 10e3;
constexpr double kWakeUs = 1e3;
constexpr double kSustainedRoundUs = 100e3;
constexpr double kHeatUs = 400e3;
constexpr std::size_t kMostCalls = 2000;

std::string cpu_fact(std::string_view key) { return field("/proc/cpuinfo", key); }

std::int64_t status_bytes(std::string_view key) {
  return leading_integer(field("/proc/self/status", key)).value_or(0) * 1024;
}

void call_for(const Call& call, double duration_us) {
  const double until_us = now_us() + duration_us;
  do {
    call();
  } while (now_us() < until_us);
}

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(const DeviceOptions& options) : measure_(options.measure) {
    // Read from every processor, since the backend's threads may have run on any.
    if (measure_.cache == Cache::cold) ballast_.emplace(static_cast<int>(usable_cpus().size()), 3);
    if (measure_.cache == Cache::model) model_.emplace(measure_);
  }

  DLDevice id() const override { return {kDLCPU, 0}; }
  void* stream() override { return nullptr; }

  Facts describe() override {
    utsname system{};
    uname(&system);
    const std::vector<int> cpus = usable_cpus();
    std::string units;
    for (const ArithmeticUnit& unit : arithmetic_units()) {
      units += fmt::format("{}{}", units.empty() ? "" : ", ", unit.name);
    }
    Facts facts{
        {"device", cpu_fact("model name")},
        {"driver", fmt::format("{} {}", system.sysname, system.release)},
        {"cores", std::to_string(usable_cores(cpus))},
        {"arithmetic", units},
        {"cache", fmt::format("{:.1f} MiB", cache_bytes(cpus) / 1048576.0)},
        {"governor", first_line(fmt::format(
                         "/sys/devices/system/cpu/cpu{}/cpufreq/scaling_governor", cpus.front()))}};
    // Virtual machines give many processors one name.
    if (const std::string family = cpu_fact("cpu family"); !family.empty()) {
      facts["processor"] =
          fmt::format("{} family {} model {}", cpu_fact("vendor_id"), family, cpu_fact("model"));
    }
    std::erase_if(facts, [](const auto& fact) { return fact.second.empty(); });
    facts.try_emplace("device", system.machine);
    return facts;
  }

  Peaks measure_peaks(Effort effort) override {
    const double seconds = effort == Effort::full ? 1 : effort == Effort::quick ? 0.25 : 0;
    return cpu::measure_peaks(measure_.threads, seconds);
  }

  double calibrate(std::optional<int> cpu) override {
    return calibration_us(measure_.threads, cpu);
  }

  std::byte* allocate(std::size_t bytes) override {
    // Linux grants more than it has, and kills the process that then uses it.
    const bool fits = bytes < (16U << 20) || bytes < available_host_memory();
    void* memory = nullptr;
    if (!fits || posix_memalign(&memory, 256, std::max<std::size_t>(bytes, 1)) != 0) {
      throw OutOfMemory(fmt::format("cannot allocate {} MiB: {} MiB of host memory are available",
                                    bytes >> 20, available_host_memory() >> 20));
    }
    return static_cast<std::byte*>(memory);
  }

  std::byte* reserve(std::size_t bytes) override {
    void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
      throw OutOfMemory(fmt::format("cannot reserve {} MiB of addresses", bytes >> 20));
    madvise(memory, bytes, MADV_NOHUGEPAGE);  // only a wish
    reserved_[memory] = bytes;
    return static_cast<std::byte*>(memory);
  }

  void release(std::byte* memory) noexcept override {
    if (const auto mapping = reserved_.extract(memory)) {
      munmap(memory, mapping.mapped());
    } else {
      std::free(memory);
    }
  }

  void write(std::span<const Copy> copies) override {
    for (const auto& [to, from] : copies) std::memcpy(to, from.data(), from.size());
  }

  void read(std::span<std::byte> to, const std::byte* from) override {
    std::copy_n(from, to.size(), to.data());
  }

  void fill(std::byte* to, std::byte value, std::size_t bytes) override {
    std::fill_n(to, bytes, value);
  }

  void synchronize() override {}

  void start_memory_watch() override {
    malloc_trim(0);  // or memory that was freed earlier could be used again unseen
    std::ofstream reset_peak("/proc/self/clear_refs");
    reset_peak << 5 << std::flush;
    held_.reset();
    if (reset_peak) held_ = status_bytes("VmRSS") - status_bytes("RssFile");
  }

  // Pages of files are left out: they are a library's code, read on first use.
  std::optional<std::int64_t> peak_extra_memory() override {
    if (!held_) return std::nullopt;
    return std::max<std::int64_t>(0, status_bytes("VmHWM") - status_bytes("RssFile") - *held_);
  }

  Round time_round(const Call& call, double call_s, const Between& between) override {
    const bool sustained = measure_.load == Load::sustained;
    // The worker has just been woken: its threads sleep, and another's data is in the caches.
    const bool leads_in = sustained || call_s * 1e6 < kRoundUs;
    if (leads_in) call_for(call, sustained ? kHeatUs : kWakeUs);

    if (model_) model_->end_a_token();

    std::vector<double> calls_us;
    calls_us.reserve(kMostCalls);
    const double until_us = now_us() + (sustained ? kSustainedRoundUs : kRoundUs);
    do {
      between(leads_in || !calls_us.empty(), true);
      if (ballast_) ballast_->evict_caches();
      if (model_) model_->pass_a_layer(inputs_);
      const double start_us = now_us();
      call();
      calls_us.push_back(now_us() - start_us);
    } while (now_us() < until_us && calls_us.size() < kMostCalls);
    between(true, false);

    const double median_us = median(calls_us);
    return {.timer = name_of(Timer::steady),
            .median_us = median_us,
            .span_us = median_us,
            .host_us = median_us,
            .calls = std::ssize(calls_us),
            .cpu = leaves_cpus_free_ ? std::optional(sched_getcpu()) : std::nullopt};
  }

  void set_inputs(const std::vector<InputMemory>& inputs) override { inputs_ = inputs; }

  void end_case() override {
    inputs_.clear();
    malloc_trim(0);
  }

  Counters count(const Call& call, DType dtype) override {
    const Call prepare = [&] { set_caches(call); };
    Counters counters;
    try {
      const auto events =
          flop_events(cpu_fact("vendor_id"), leading_integer(cpu_fact("cpu family")).value_or(0));
      check_flop_events(events, dtype);
      counters.scalar_flops = count_events(events, prepare, call);
      counters.tensor_flops = 0;
    } catch (const CannotCount& error) {
      counters.unavailable = error.what();
    }
    for (const std::string& name : measure_.metrics) {
      try {
        counters.metrics[name] = count_events({event_named(name)}, prepare, call);
      } catch (const CannotCount& error) {
        counters.refused_metrics[name] = error.what();
      }
    }
    return counters;
  }

  void profile(const Call& call) override {
    set_caches(call);
    const NvtxRange range(kProfiledCall);
    call();
  }

 private:
  void set_caches(const Call& call) {
    if (ballast_) {
      ballast_->evict_caches();
    } else if (model_) {
      model_->pass_a_layer(inputs_);
    } else {
      call();
    }
  }

  Measure measure_;
  bool leaves_cpus_free_ = measure_.threads < std::ssize(usable_cpus());
  std::map<void*, std::size_t> reserved_;
  std::optional<Ballast> ballast_;  // where the cache is to be cold
  std::optional<ModelCache> model_;
  std::vector<InputMemory> inputs_;
  std::optional<std::int64_t> held_;  // when the memory watch began
};

}  // namespace

std::unique_ptr<Device> open(const DeviceOptions& options) {
  return std::make_unique<CpuDevice>(options);
}

}  // namespace sdpa::cpu
