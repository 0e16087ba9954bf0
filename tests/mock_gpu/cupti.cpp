// The part of CUPTI that needs a GPU. These definitions are found before the real library's, which
// still lists and schedules the metrics.
#include <cupti_profiler_host.h>
#include <cupti_profiler_target.h>
#include <cupti_range_profiler.h>
#include <cupti_target.h>
#include <dlfcn.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "tests/mock_gpu/chip.h"
#include "tests/mock_gpu/state.h"

struct Counts {
  double bf16_flops = 0;
  double ffma = 0;
  double dram_bytes = 0;
};

// It insists on the documented order of calls.
struct CUpti_RangeProfiler_Object {
  enum Stage { off, enabled, configured, started, in_range } stage = off;
  std::size_t passes_left = 0;
  std::uint8_t* data = nullptr;
  Counts counts;
};

namespace mock {
namespace {

using Profiler = CUpti_RangeProfiler_Object;
using Slot = std::array<std::uint8_t, 256>;  // holds one record

constexpr std::size_t kMostPending = 4000;

CUpti_BuffersCallbackRequestFunc lend_buffer = nullptr;
CUpti_BuffersCallbackCompleteFunc read_buffer = nullptr;
std::set<CUpti_ActivityKind> enabled;
std::set<CUpti_ActivityKind> disabled;  // since the last start of a client or of the profiler
std::set<std::string> names;            // CUPTI keeps them for good
std::vector<Slot> pending;
bool is_timing = false;  // faults of records wait for a timed round
std::size_t dropped = 0;
std::uint32_t correlations = 0;
Profiler profiler;

// Records come in small buffers, on another thread, and last first.
void hand_over() {
  while (!pending.empty()) {
    std::uint8_t* buffer = nullptr;
    std::size_t bytes = 0;
    std::size_t most_records = 0;
    lend_buffer(&buffer, &bytes, &most_records);
    std::size_t used = 0;
    for (; !pending.empty() && used < 100 * sizeof(Slot); used += sizeof(Slot)) {
      std::memcpy(buffer + used, pending.back().data(), sizeof(Slot));
      pending.pop_back();
    }
    std::thread(read_buffer, nullptr, 0, buffer, bytes, used).join();
  }
}

// The real library that the process has loaded.
void* real_function(const char* name) {
  for (const char* library : {"libcupti.so.13", "libcupti.so.12"}) {
    if (void* handle = dlopen(library, RTLD_NOW | RTLD_NOLOAD)) return dlsym(handle, name);
  }
  std::abort();
}

void record(const auto& activity) {
  static_assert(sizeof(activity) <= sizeof(Slot));
  if (!enabled.contains(activity.kind)) return;
  if (pending.size() == kMostPending) hand_over();
  std::memcpy(pending.emplace_back().data(), &activity, sizeof(activity));
}

template <class Record>
Record record_of(const Activity& work) {
  Record record{work.kind};
  record.correlationId = work.correlation;
  record.streamId = work.stream;
  record.graphId = work.graph;
  record.start = has_fault("zero_stamps") ? 0 : work.start_ns;
  record.end = has_fault("zero_stamps") ? 0 : work.end_ns;
  return record;
}

CUptiResult advance(Profiler::Stage from, Profiler::Stage to) {
  if (profiler.stage != from) return CUPTI_ERROR_INVALID_OPERATION;
  profiler.stage = to;
  return CUPTI_SUCCESS;
}

CUptiResult succeed(auto&&) { return CUPTI_SUCCESS; }

}  // namespace

std::uint32_t on_api_call() {
  // Launches come through either API.
  const auto kind = ++correlations % 2 ? CUPTI_ACTIVITY_KIND_RUNTIME : CUPTI_ACTIVITY_KIND_DRIVER;
  record(CUpti_ActivityAPI{
      .kind = kind, .start = now_ns(), .end = now_ns(), .correlationId = correlations});
  return correlations;
}

void on_work(const Activity& work, bool cold) {
  if (profiler.stage == Profiler::in_range) {
    profiler.counts.bf16_flops += work.kernel.bf16_flops;
    profiler.counts.ffma += work.kernel.ffma;
    profiler.counts.dram_bytes += cold ? work.kernel.cold_bytes : 0;
  }
  if (has_fault("no_records")) return;
  if (work.kind == CUPTI_ACTIVITY_KIND_MEMSET)
    return record(record_of<CUpti_ActivityMemset4>(work));
  if (work.kind == CUPTI_ACTIVITY_KIND_MEMCPY)
    return record(record_of<CUpti_ActivityMemcpy5>(work));
  auto kernel = record_of<CUpti_ActivityKernel9>(work);
  kernel.name = names.emplace(work.kernel.name).first->c_str();
  kernel.gridX = 132, kernel.gridY = 2, kernel.gridZ = 1;
  kernel.blockX = 384, kernel.blockY = kernel.blockZ = 1;
  kernel.registersPerThread = 168;
  kernel.staticSharedMemory = 1024, kernel.dynamicSharedMemory = 65536;
  record(kernel);
}

void on_memory(CUdeviceptr address, std::size_t bytes, bool taken) {
  const std::scoped_lock lock(mutex);
  record(CUpti_ActivityMemory4{
      .kind = CUPTI_ACTIVITY_KIND_MEMORY2,
      .memoryOperationType = taken ? CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION
                                   : CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_RELEASE,
      .memoryKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE,
      .address = address,
      .bytes = bytes,
      .timestamp = now_ns()});
}

}  // namespace mock

using namespace mock;

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc lend,
                                           CUpti_BuffersCallbackCompleteFunc read) {
  if (has_fault("cupti_taken")) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  lend_buffer = lend;
  read_buffer = read;
  disabled.clear();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  const std::scoped_lock lock(mutex);
  if (profiler.stage != Profiler::off) return CUPTI_ERROR_NOT_COMPATIBLE;
  // The real one only leaks and loses records when a kind is switched off and on.
  if (disabled.contains(kind)) return CUPTI_ERROR_INVALID_OPERATION;
  return succeed(enabled.insert(kind));
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
  const std::scoped_lock lock(mutex);
  disabled.insert(kind);
  return succeed(enabled.erase(kind));
}

CUptiResult cuptiGetTimestamp(uint64_t* to) {
  is_timing = true;
  return succeed(*to = now_ns());
}

CUptiResult cuptiActivityFlushAll(uint32_t) {
  const std::scoped_lock lock(mutex);
  if (read_buffer == nullptr) return CUPTI_ERROR_INVALID_OPERATION;
  const bool troubled = std::exchange(is_timing, false) && !pending.empty();
  if (troubled && has_fault("dropped_records")) {
    pending.pop_back();
    ++dropped;
  }
  if (troubled && has_fault("incomplete_record")) pending.front() = {};
  if (troubled && has_fault("once")) unsetenv("SDPA_MOCK_FAULTS");
  hand_over();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t* buffer, size_t used, CUpti_Activity** record) {
  auto* next = *record == nullptr ? buffer : reinterpret_cast<uint8_t*>(*record) + sizeof(Slot);
  if (next == buffer + used) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  *record = reinterpret_cast<CUpti_Activity*>(next);
  return (*record)->kind == CUPTI_ACTIVITY_KIND_INVALID ? CUPTI_ERROR_INVALID_KIND : CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext, uint32_t, size_t* to) {
  return succeed(*to = std::exchange(dropped, 0));
}

CUptiResult cuptiProfilerInitialize(CUpti_Profiler_Initialize_Params*) {
  disabled.clear();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiDeviceGetChipName(CUpti_Device_GetChipName_Params* params) {
  return succeed(params->pChipName = chip().cupti_name);
}

CUptiResult cuptiProfilerGetCounterAvailability(CUpti_Profiler_GetCounterAvailability_Params*) {
  return has_fault("counters_forbidden") ? CUPTI_ERROR_INSUFFICIENT_PRIVILEGES : CUPTI_SUCCESS;
}

CUptiResult cuptiRangeProfilerEnable(CUpti_RangeProfiler_Enable_Params* params) {
  if (!enabled.empty()) return CUPTI_ERROR_NOT_COMPATIBLE;
  disabled.clear();
  params->pRangeProfilerObject = &profiler;
  return advance(Profiler::off, Profiler::enabled);
}

CUptiResult cuptiRangeProfilerDisable(CUpti_RangeProfiler_Disable_Params*) {
  return advance(Profiler::configured, Profiler::off);
}

CUptiResult cuptiRangeProfilerGetCounterDataSize(
    CUpti_RangeProfiler_GetCounterDataSize_Params* params) {
  return succeed(params->counterDataSize = sizeof(Counts));
}

CUptiResult cuptiRangeProfilerCounterDataImageInitialize(
    CUpti_RangeProfiler_CounterDataImage_Initialize_Params* params) {
  return succeed(std::memset(params->pCounterData, 0xff, params->counterDataSize));  // NaNs
}

CUptiResult cuptiRangeProfilerSetConfig(CUpti_RangeProfiler_SetConfig_Params* params) {
  CUpti_Profiler_Host_GetNumOfPasses_Params passes{
      CUpti_Profiler_Host_GetNumOfPasses_Params_STRUCT_SIZE, nullptr, params->configSize,
      const_cast<uint8_t*>(params->pConfig)};
  const auto count_passes = reinterpret_cast<decltype(&cuptiProfilerHostGetNumOfPasses)>(
      real_function("cuptiProfilerHostGetNumOfPasses"));
  if (count_passes(&passes) != CUPTI_SUCCESS) return CUPTI_ERROR_UNKNOWN;
  profiler.passes_left = passes.numOfPasses;
  profiler.data = params->pCounterDataImage;
  return advance(Profiler::enabled, Profiler::configured);
}

CUptiResult cuptiRangeProfilerStart(CUpti_RangeProfiler_Start_Params*) {
  return advance(Profiler::configured, Profiler::started);
}

CUptiResult cuptiRangeProfilerPushRange(CUpti_RangeProfiler_PushRange_Params*) {
  profiler.counts = {};
  return advance(Profiler::started, Profiler::in_range);
}

CUptiResult cuptiRangeProfilerPopRange(CUpti_RangeProfiler_PopRange_Params*) {
  if (!is_idle()) profiler.counts = {};  // work on other streams would be cut short
  return advance(Profiler::in_range, Profiler::started);
}

CUptiResult cuptiRangeProfilerStop(CUpti_RangeProfiler_Stop_Params* params) {
  params->isAllPassSubmitted = --profiler.passes_left == 0;
  return advance(Profiler::started, Profiler::configured);
}

CUptiResult cuptiRangeProfilerDecodeData(CUpti_RangeProfiler_DecodeData_Params* params) {
  if (profiler.passes_left == 0) std::memcpy(profiler.data, &profiler.counts, sizeof(Counts));
  return succeed(params->numOfRangeDropped = has_fault("dropped_range"));
}

CUptiResult cuptiProfilerHostEvaluateToGpuValues(
    CUpti_Profiler_Host_EvaluateToGpuValues_Params* params) {
  Counts counts;
  std::memcpy(&counts, params->pCounterDataImage, sizeof(Counts));
  for (std::size_t i = 0; i < params->numMetrics; ++i) {
    const auto has = [&](const char* part) { return std::strstr(params->ppMetricNames[i], part); };
    params->pMetricValues[i] = has("src_bf16")       ? counts.bf16_flops
                               : has("_ffma_")       ? counts.ffma
                               : has("dram__bytes")  ? counts.dram_bytes
                               : has("pipe_tensor")  ? 60
                               : has("warps_active") ? 25
                                                     : 0;
  }
  return CUPTI_SUCCESS;
}
