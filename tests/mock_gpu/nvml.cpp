#include <nvml.h>
#include <unistd.h>

#include <cstdio>

#include "tests/mock_gpu/mock_gpu.h"

using mock::has_fault;

namespace {

nvmlReturn_t give(auto* to, auto value) {
  if (has_fault("nvml_silent")) return NVML_ERROR_NOT_SUPPORTED;
  *to = value;
  return NVML_SUCCESS;
}

constexpr unsigned long long kProcessBytes = 600 << 20;

// A device is its clock.
unsigned first_mhz = 1980;
unsigned second_mhz = 1755;

}  // namespace

nvmlReturn_t nvmlInit_v2() {
  return has_fault("no_nvml") ? NVML_ERROR_DRIVER_NOT_LOADED : NVML_SUCCESS;
}

nvmlReturn_t nvmlShutdown() { return NVML_SUCCESS; }
const char* nvmlErrorString(nvmlReturn_t) { return "Driver Not Loaded"; }

nvmlReturn_t nvmlSystemGetDriverVersion(char* to, unsigned room) {
  std::snprintf(to, room, "%s", mock::driver_release());
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char* id, nvmlDevice_t* to) {
  *to = reinterpret_cast<nvmlDevice_t>(id == std::string_view("0000:18:00.0") ? &first_mhz
                                                                              : &second_mhz);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t, unsigned* to) {
  return give(to, 700000);
}

nvmlReturn_t nvmlDeviceGetMaxClockInfo(nvmlDevice_t, nvmlClockType_t type, unsigned* to) {
  return give(to, type == NVML_CLOCK_SM ? 1980 : 2619);
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t, unsigned* to) {
  return give(to, *reinterpret_cast<unsigned*>(device) * mock::clock_share());
}

nvmlReturn_t nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t, unsigned long long* to) {
  return give(
      to, has_fault("power_cap") ? nvmlClocksEventReasonSwPowerCap : nvmlClocksEventReasonGpuIdle);
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t, unsigned* count,
                                                     nvmlProcessInfo_t* processes) {
  processes[0] = {.pid = static_cast<unsigned>(getpid()),
                  .usedGpuMemory = has_fault("unknown_memory") ? ~0ULL : kProcessBytes};
  processes[1] = {.pid = 1 << 30, .usedGpuMemory = kProcessBytes};  // beyond Linux's ids
  return give(count, has_fault("neighbour") ? 2 : 1);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t, nvmlMemory_v2_t* memory) {
  if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  const int processes = 1 + has_fault("neighbour") + has_fault("other_container");
  memory->total = 80ULL << 30;
  return give(&memory->used, processes * kProcessBytes + (10 << 20));
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t, int, nvmlFieldValue_t* field) {
  if (field->fieldId != NVML_FI_DEV_POWER_INSTANT) return NVML_ERROR_INVALID_ARGUMENT;
  field->nvmlReturn = give(&field->value.uiVal, mock::kWatts * 1e3);
  return NVML_SUCCESS;
}
