#include "bench/device/cuda/monitor.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <numeric>
#include <thread>

#include "bench/device/host.h"

// True where NVML has the query, and the GPU answered it.
#define SDPA_ASK(function, ...)                               \
  (device_ != nullptr && nvml_->find(#function) != nullptr && \
   SDPA_FROM(*nvml_, function)(device_, __VA_ARGS__) == NVML_SUCCESS)

namespace sdpa::cuda {
namespace {

// Idling, and clocks that an administrator set, are no throttling.
constexpr std::array<std::pair<unsigned long long, const char*>, 6> kThrottles{{
    {nvmlClocksEventReasonSwPowerCap, "power cap"},
    {nvmlClocksEventReasonSwThermalSlowdown, "temperature"},
    {nvmlClocksEventReasonSyncBoost, "another GPU of its boost group"},
    {nvmlClocksThrottleReasonHwSlowdown, "hardware slowdown"},
    {nvmlClocksThrottleReasonHwThermalSlowdown, "overheating"},
    {nvmlClocksThrottleReasonHwPowerBrakeSlowdown, "power brake"},
}};

// NVML has been seen to give zeros and errors when it is asked more often.
constexpr std::chrono::milliseconds kPowerPeriod(50);
constexpr std::size_t kFewestPowerReadings = 3;

// The driver holds some memory of its own, but less than a process's context takes.
constexpr std::int64_t kContextBytes = 256 << 20;

}  // namespace

Monitor::Monitor(const std::string& bus_id) {
  try {
    const Library nvml("libnvidia-ml.so.1");
    const auto require = [&](nvmlReturn_t status) {
      if (status != NVML_SUCCESS)
        throw std::runtime_error(SDPA_FROM(nvml, nvmlErrorString)(status));
    };
    require(SDPA_FROM(nvml, nvmlInit_v2)());
    nvml_ = nvml;
    shut_down_ = SDPA_FROM(nvml, nvmlShutdown);
    // Not by index: NVML orders GPUs in its own way, and ignores CUDA_VISIBLE_DEVICES.
    require(SDPA_FROM(nvml, nvmlDeviceGetHandleByPciBusId_v2)(bus_id.c_str(), &device_));
  } catch (const std::runtime_error& error) {
    device_ = nullptr;
    unavailable_ = error.what();
  }
}

Monitor::~Monitor() {
  if (shut_down_ != nullptr) shut_down_();
}

Facts Monitor::describe() const {
  if (device_ == nullptr) return {{"nvml", "unavailable: " + unavailable_}};
  Facts facts;
  std::array<char, NVML_SYSTEM_DRIVER_VERSION_BUFFER_SIZE> text{};
  if (SDPA_FROM(*nvml_, nvmlSystemGetDriverVersion)(text.data(), text.size()) == NVML_SUCCESS) {
    facts["driver"] = text.data();
  }
  unsigned value = 0;
  if (SDPA_ASK(nvmlDeviceGetEnforcedPowerLimit, &value)) {
    facts["power_limit"] = fmt::format("{} W", value / 1000);
  }
  if (const auto mhz = max_clock_mhz()) facts["max_clock"] = fmt::format("{} MHz", *mhz);
  if (SDPA_ASK(nvmlDeviceGetMaxClockInfo, NVML_CLOCK_MEM, &value)) {
    facts["max_memory_clock"] = fmt::format("{} MHz", value);
  }
  if (unsigned long long reasons = 0; !SDPA_ASK(nvmlDeviceGetCurrentClocksEventReasons, &reasons)) {
    facts["throttling"] = "unknown: NVML does not report it";
  }
  if (!processes()) facts["other_processes"] = "unknown: NVML does not list them";
  return facts;
}

std::optional<double> Monitor::clock_mhz() const {
  unsigned mhz = 0;
  if (!SDPA_ASK(nvmlDeviceGetClockInfo, NVML_CLOCK_SM, &mhz)) return std::nullopt;
  return mhz;
}

std::optional<double> Monitor::max_clock_mhz() const {
  unsigned mhz = 0;
  if (!SDPA_ASK(nvmlDeviceGetMaxClockInfo, NVML_CLOCK_SM, &mhz)) return std::nullopt;
  return mhz;
}

std::optional<std::vector<nvmlProcessInfo_t>> Monitor::processes() const {
  std::vector<nvmlProcessInfo_t> listed(256);
  auto count = static_cast<unsigned>(listed.size());
  if (!SDPA_ASK(nvmlDeviceGetComputeRunningProcesses_v3, &count, listed.data()))
    return std::nullopt;
  listed.resize(count);
  return listed;
}

// Newer drivers list no process of another container, so there only its memory shows.
std::string Monitor::other_users() const {
  const auto listed = processes().value_or(std::vector<nvmlProcessInfo_t>());
  std::vector<int> ids(listed.size());
  std::ranges::transform(listed, ids.begin(), &nvmlProcessInfo_t::pid);
  if (std::string names = strangers_among(ids, getpid(), "/"); !names.empty()) return names;

  nvmlMemory_v2_t memory{.version = nvmlMemory_v2};
  if (listed.empty() || !SDPA_ASK(nvmlDeviceGetMemoryInfo_v2, &memory)) return "";
  auto unlisted = static_cast<std::int64_t>(memory.used);
  for (const nvmlProcessInfo_t& process : listed) {
    // Zero and all ones stand for an amount that the driver does not give.
    if (process.usedGpuMemory == 0 || process.usedGpuMemory > memory.total) return "";
    unlisted -= static_cast<std::int64_t>(process.usedGpuMemory);
  }
  if (unlisted < kContextBytes) return "";
  return fmt::format("a display or another container, which holds {} MiB", unlisted >> 20);
}

std::vector<Caution> Monitor::cautions() const {
  std::vector<Caution> cautions;
  if (unsigned long long reasons = 0; SDPA_ASK(nvmlDeviceGetCurrentClocksEventReasons, &reasons)) {
    for (const auto& [bit, reason] : kThrottles) {
      if ((reasons & bit) != 0) cautions.push_back({"throttled", reason});
    }
  }
  if (const std::string others = other_users(); !others.empty()) {
    cautions.push_back({Caution::kSharedDevice, "the GPU is also used by " + others});
  }
  return cautions;
}

// Not from the energy counter, which moves in steps of 100 ms, nor from nvmlDeviceGetPowerUsage,
// whose mean over a second would reach back before the load.
std::optional<double> Monitor::watts_during(const Call& load) const {
  std::vector<double> watts;
  {
    const std::jthread watcher([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        nvmlFieldValue_t power{.fieldId = NVML_FI_DEV_POWER_INSTANT};
        if (!SDPA_ASK(nvmlDeviceGetFieldValues, 1, &power)) return;
        if (power.nvmlReturn == NVML_SUCCESS && power.value.uiVal > 0) {
          watts.push_back(power.value.uiVal / 1e3);
        }
        std::this_thread::sleep_for(kPowerPeriod);
      }
    });
    load();
  }
  if (watts.size() < kFewestPowerReadings) return std::nullopt;
  return std::reduce(watts.begin(), watts.end()) / watts.size();
}

std::string strangers_among(const std::vector<int>& processes, int self, const std::string& root) {
  if (processes.size() < 2) return "";
  const auto status = [&](std::int64_t id, std::string_view key) {
    return field(fmt::format("{}/proc/{}/status", root, id), key);
  };
  const std::string parent = status(self, "PPid");
  // A stopped process launches nothing. That covers idle workers behind a wrapper.
  const auto harmless = [&](std::int64_t id) {
    return std::to_string(id) == parent || status(id, "PPid") == parent ||
           status(id, "State").starts_with('T');
  };

  if (std::ranges::count(processes, self) == 1) {
    std::vector<std::string> names;
    for (const int id : processes) {
      if (harmless(id)) continue;
      const std::string name = status(id, "Name");
      names.push_back(fmt::format("{} {}", name.empty() ? "process" : name, id));
    }
    return fmt::format("{}", fmt::join(names, ", "));
  }

  // In a container NVML gives the host's ids, and only their number says anything.
  std::int64_t others = std::ssize(processes);
  for (const auto& entry : std::filesystem::directory_iterator(root + "/proc")) {
    const auto id = leading_integer(entry.path().filename().string());
    if (id && std::to_string(*id) != parent && harmless(*id)) --others;
  }
  return others > 0 ? "a process that is not of this run" : "";
}

}  // namespace sdpa::cuda
