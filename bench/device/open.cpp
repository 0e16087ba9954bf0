#include "bench/device/open.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include <charconv>
#include <filesystem>

#include "bench/base/errors.h"
#include "bench/device/cpu/cpu_device.h"
#include "bench/device/cpu/perf.h"
#include "bench/device/driver.h"
#include "bench/device/host.h"
#include "bench/device/module.h"

namespace sdpa {
namespace {

// The module is never unloaded: CUPTI keeps its callbacks until the exit.
std::unique_ptr<Device> open_cuda_device(int index, const DeviceOptions& options) {
  start_driver();
  const auto path = std::filesystem::path(options.libraries) / "devices/cuda.so";
  if (!std::filesystem::exists(path)) {
    throw std::runtime_error(fmt::format(
        "there is a GPU, but this build has no {}; tools/build makes it, unless CMake's SDPA_CUDA "
        "is OFF",
        path.string()));
  }
  void* module = dlopen(path.c_str(), RTLD_NOW);
  void* open = module != nullptr ? dlsym(module, "sdpa_open_cuda_device") : nullptr;
  if (open == nullptr) {
    throw std::runtime_error(
        fmt::format("cannot load the CUDA device ({}); run tools/build on this host", dlerror()));
  }
  return std::unique_ptr<Device>(
      reinterpret_cast<decltype(&sdpa_open_cuda_device)>(open)(index, options));
}

void check_for_cpu(const Measure& measure) {
  if (measure.timer != Timer::steady) {
    throw InputError(fmt::format("measure.timer: {} needs a CUDA device; the CPU's timer is steady",
                                 name_of(measure.timer)));
  }
  if (measure.launch == Launch::graph) {
    throw InputError("measure.launch: graph needs a CUDA device; the CPU's calls are eager");
  }
  for (const std::string& metric : measure.metrics) cpu::event_named(metric);
}

}  // namespace

DLDevice parse_device(std::string_view text) {
  if (text == "cpu") return {kDLCPU, 0};
  if (text == "cuda") return {kDLCUDA, 0};
  if (constexpr std::string_view kPrefix = "cuda:"; text.starts_with(kPrefix)) {
    int index = -1;
    const char* last = text.data() + text.size();
    const auto [end, error] = std::from_chars(text.data() + kPrefix.size(), last, index);
    if (error == std::errc() && end == last && index >= 0) return {kDLCUDA, index};
  }
  throw InputError(fmt::format("unknown device '{}': write cpu, cuda or cuda:N", text));
}

std::string name_of(DLDevice id) {
  return id.device_type == kDLCPU ? "cpu" : fmt::format("cuda:{}", id.device_id);
}

std::unique_ptr<Device> open_device(DLDevice id, const DeviceOptions& options) {
  DeviceOptions resolved = options;
  resolved.measure = resolve(options.measure, id);
  return id.device_type == kDLCPU ? cpu::open(resolved) : open_cuda_device(id.device_id, resolved);
}

Measure resolve(Measure measure, DLDevice id) {
  const bool on_cpu = id.device_type == kDLCPU;
  if (measure.timer == Timer::automatic) measure.timer = on_cpu ? Timer::steady : Timer::cupti;
  if (measure.cache == Cache::automatic) measure.cache = on_cpu ? Cache::warm : Cache::cold;
  if (measure.cache == Cache::model && !on_cpu) measure.cache = Cache::cold;
  if (measure.cache != Cache::model) {
    measure.traffic = Measure().traffic;
    measure.kv_cache = Measure().kv_cache;
  }
  if (measure.threads == 0) measure.threads = usable_cores(usable_cpus());
  if (!measure.metrics.empty()) measure.counters = true;
  if (on_cpu) {
    check_for_cpu(measure);
  } else if (measure.timer == Timer::steady) {
    throw InputError("measure.timer: steady is the CPU's timer; on CUDA choose cupti or events");
  }
  return measure;
}

}  // namespace sdpa
