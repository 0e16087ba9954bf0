#include <cudaProfiler.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>
#include <optional>
#include <stdexcept>
#include <thread>
#include <vector>

#include "tests/mock_gpu/chip.h"
#include "tests/mock_gpu/settings.h"
#include "tests/mock_gpu/state.h"

struct CUctx_st {};

struct CUstream_st {
  std::uint32_t id = 0;
  std::uint64_t busy_until = 0;
  std::optional<std::vector<mock::Activity>> captured;
};

struct CUgraph_st {
  std::vector<mock::Activity> nodes;
};

struct CUgraphExec_st : CUgraph_st {};

namespace mock {
namespace {

std::uint64_t loaded_ns = 0;  // of work since the fault idle_clock began
std::uint64_t evicting_until = 0;
std::string device_fault;
// The mock's clock stands still while the host computes what a kernel would.
std::atomic<std::uint64_t> stopped_ns = 0;
bool cold = false;
bool profiling = false;
std::string log;
std::uint32_t streams = 6;

void write_log(const std::string& line) {
  log += line + "\n";
  if (const char* path = std::getenv("SDPA_MOCK_LOG")) {
    std::ofstream(path, std::ios::app) << line << "\n";
  }
}

void run(CUstream stream, Activity work) {
  const std::uint64_t before_ns = now_ns();
  try {
    if (work.kernel.compute && device_fault.empty()) work.kernel.time_us += work.kernel.compute();
  } catch (const std::runtime_error& error) {
    device_fault = error.what();
  }
  stopped_ns += now_ns() - before_ns;
  work.stream = stream->id;
  work.start_ns = std::max({now_ns(), stream->busy_until, all_wait_until});
  const bool reads = work.kernel.cold_us > 0;
  double time_us = work.kernel.time_us + (cold ? work.kernel.cold_us : 0);
  if (reads && work.start_ns < evicting_until) time_us *= 2;  // they compete for memory
  time_us /= clock_share();
  loaded_ns = has_fault("idle_clock") ? loaded_ns + static_cast<std::uint64_t>(time_us * 1e3) : 0;
  work.end_ns = stream->busy_until = work.start_ns + static_cast<std::uint64_t>(time_us * 1e3);
  all_busy_until = std::max(all_busy_until, work.end_ns);
  on_work(work, cold);
  if (reads) cold = false;
  if (profiling) write_log(work.kernel.name);
}

CUresult queue(CUstream stream, Activity work) {
  const std::scoped_lock lock(mutex);
  work.correlation = on_api_call();
  if (stream->captured) {
    stream->captured->push_back(work);
  } else {
    run(stream, work);
  }
  return CUDA_SUCCESS;
}

void* pointer(CUdeviceptr address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

template <class T>
CUresult give(T* to, auto value) {
  *to = value;
  return CUDA_SUCCESS;
}

CUresult give_text(char* to, int room, const char* text) {
  std::snprintf(to, room, "%s", text);
  return CUDA_SUCCESS;
}

CUresult destroy(auto* handle) {
  delete handle;
  return CUDA_SUCCESS;
}

CUresult set_profiling(bool on) {
  profiling = on;
  write_log(std::string(on ? "profiler start" : "profiler stop") +
            (is_idle() ? "" : " while busy"));
  return CUDA_SUCCESS;
}

}  // namespace

std::uint64_t now_ns() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count() -
         stopped_ns;
}

bool is_idle() { return now_ns() >= all_busy_until; }

void launch(CUstream stream, const Kernel& kernel) { queue(stream, {.kernel = kernel}); }

int driver_cuda() { return number_setting("SDPA_MOCK_CUDA", 1000, kServedCuda); }

// An idle clock rises after more work than a round has.
double clock_share() {
  const std::scoped_lock lock(mutex);
  const bool idles = has_fault("idle_clock") && loaded_ns < 80'000'000;
  return idles || has_fault("stuck_clock") ? 0.25 : 1;
}

bool has_fault(std::string_view name) {
  const char* faults = std::getenv("SDPA_MOCK_FAULTS");
  return faults != nullptr && std::string_view(faults).find(name) != std::string_view::npos;
}

const char* take_log() {
  static std::string taken;
  taken = std::move(log);
  log.clear();
  return taken.c_str();
}

}  // namespace mock

using namespace mock;

CUresult cuInit(unsigned) {
  require_known_faults();
  const char* cupti = std::getenv("SDPA_MOCK_CUPTI");
  if (cupti != nullptr && dlopen(cupti, RTLD_NOW) == nullptr) throw std::runtime_error(dlerror());
  for (const auto& [fault, status] :
       {std::pair{"no_gpu", CUDA_ERROR_NO_DEVICE},
        {"stub_library", CUDA_ERROR_STUB_LIBRARY},
        {"driver_mismatch", CUDA_ERROR_SYSTEM_DRIVER_MISMATCH},
        {"no_fabric", CUDA_ERROR_SYSTEM_NOT_READY},
        {"wrong_compat", CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE}}) {
    if (has_fault(fault)) return status;
  }
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* to) {
  return give(to, has_fault("old_driver") ? 11080 : driver_cuda());
}

CUresult cuGetProcAddress(const char* name, void** to, int version, cuuint64_t,
                          CUdriverProcAddressQueryResult* found) {
  if (version > driver_cuda()) return CUDA_ERROR_INVALID_VALUE;
  *to = newer_entry_point(name, version);
  if (found == nullptr) return CUDA_SUCCESS;
  return give(found,
              *to != nullptr ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
}

CUresult cuGetErrorString(CUresult status, const char** to) {
  return give(to, status == CUDA_ERROR_LAUNCH_FAILED ? device_fault.c_str() : "the mock refuses");
}
CUresult cuDeviceGetCount(int* to) { return give(to, 2); }
CUresult cuDeviceGet(CUdevice* to, int index) { return give(to, index); }
CUresult cuDeviceGetName(char* to, int room, CUdevice) { return give_text(to, room, "Mock GPU"); }
CUresult cuDeviceTotalMem(size_t* to, CUdevice) { return give(to, kMemoryBytes); }
CUresult cuCtxSetCurrent(CUcontext context) { return give(&context_lost, context == nullptr); }

CUresult cuDevicePrimaryCtxRetain(CUcontext* to, CUdevice) {
  static CUctx_st primary;
  if (has_fault("full_memory")) return CUDA_ERROR_OUT_OF_MEMORY;
  // One process at a time holds the lock on the log, until it exits.
  const char* log_path = std::getenv("SDPA_MOCK_LOG");
  if (has_fault("exclusive") &&
      (log_path == nullptr ||
       flock(open(log_path, O_RDONLY | O_CREAT, 0600), LOCK_EX | LOCK_NB) != 0)) {
    return CUDA_ERROR_DEVICE_UNAVAILABLE;
  }
  return give(to, &primary);
}

CUresult cuDeviceGetPCIBusId(char* to, int room, CUdevice device) {
  return give_text(to, room, device == 0 ? "0000:18:00.0" : "0000:2A:00.0");
}

CUresult cuDeviceGetAttribute(int* to, CUdevice_attribute which, CUdevice) {
  const Chip gpu = chip();
  const std::map<CUdevice_attribute, int> attributes{
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, gpu.capability / 10},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, gpu.capability % 10},
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, gpu.multiprocessors},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, gpu.shared_per_block},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, gpu.shared_per_multiprocessor},
      {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 2048},
      {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, kL2Bytes}};
  return give(to, attributes.at(which));
}

CUresult cuCtxSynchronize() {
  if (context_lost) return CUDA_ERROR_INVALID_CONTEXT;
  std::unique_lock lock(mutex);
  on_api_call();
  const std::uint64_t until = all_busy_until;
  lock.unlock();
  while (now_ns() < until) std::this_thread::sleep_for(std::chrono::nanoseconds(until - now_ns()));
  if (!device_fault.empty()) return CUDA_ERROR_LAUNCH_FAILED;
  return has_fault("illegal_address") ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  const auto copy = [=] {
    std::copy_n(static_cast<const char*>(from), bytes, static_cast<char*>(pointer(to)));
    return 3;
  };
  return queue(stream, {CUPTI_ACTIVITY_KIND_MEMCPY, {.name = "memcpy", .compute = copy}});
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return cuMemcpyHtoDAsync(reinterpret_cast<CUdeviceptr>(to), pointer(from), bytes, stream);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
  const auto fill = [=] {
    std::fill_n(static_cast<unsigned char*>(pointer(to)), bytes, value);
    return 2;
  };
  return queue(stream, {CUPTI_ACTIVITY_KIND_MEMSET, {.name = "memset", .compute = fill}});
}

CUresult cuStreamCreate(CUstream* to, unsigned) { return give(to, new CUstream_st{++streams}); }
CUresult cuStreamDestroy(CUstream stream) { return destroy(stream); }

CUresult cuModuleLoadData(CUmodule* to, const void* image) {
  if (has_fault("no_jit")) return CUDA_ERROR_JIT_COMPILER_NOT_FOUND;
  const std::string ptx = static_cast<const char*>(image);
  const std::size_t version = ptx.find("\n.version ");
  if (version == std::string::npos) return CUDA_ERROR_INVALID_IMAGE;
  // CUDA 12.2 has PTX 8.2.
  const std::string number = ptx.substr(version + 10, 3);
  if (1000 * (number[0] - '0' + 4) + 10 * (number[2] - '0') > driver_cuda()) {
    return CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
  }
  auto* names = new std::string(ptx);
  std::ranges::replace(*names, '(', '\0');
  return give(to, reinterpret_cast<CUmodule>(names));
}

CUresult cuModuleUnload(CUmodule module) { return destroy(reinterpret_cast<std::string*>(module)); }

// A function is its name, within the image.
CUresult cuModuleGetFunction(CUfunction* to, CUmodule module, const char* name) {
  std::string& image = *reinterpret_cast<std::string*>(module);
  const std::size_t at = image.find(name + std::string(1, '\0'));
  if (at == std::string::npos) return CUDA_ERROR_NOT_FOUND;
  return give(to, reinterpret_cast<CUfunction>(&image[at]));
}

CUresult cuLaunchKernel(CUfunction function, unsigned, unsigned, unsigned, unsigned, unsigned,
                        unsigned, unsigned, CUstream stream, void** arguments, void**) {
  const std::scoped_lock lock(mutex);
  const std::string_view name = reinterpret_cast<const char*>(function);
  const auto word = [&](int index) { return *static_cast<std::uint64_t*>(arguments[index]); };
  Kernel kernel{reinterpret_cast<const char*>(function), kLaunchUs};
  if (name == "sdpa_bench_wait") kernel.time_us += word(0) / 1e3;
  if (name != "sdpa_bench_read") return queue(stream, {.kernel = kernel});

  const bool evicts = word(1) * 16 >= 2 * kL2Bytes;
  const double bytes = word(1) * 16.0 * *static_cast<int*>(arguments[2]);
  kernel.time_us = bytes / (evicts ? kBytesPerS : kCachedBytesPerS) * 1e6;
  if (has_fault("slow_eviction")) kernel.time_us += 500;
  queue(stream, {.kernel = kernel});
  cold = cold || evicts;
  evicting_until = stream->busy_until;
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent* to, unsigned flags) {
  return give(to, new CUevent_st{.timed = (flags & CU_EVENT_DISABLE_TIMING) == 0});
}

CUresult cuEventDestroy(CUevent event) { return destroy(event); }

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return give(&event->at_ns, std::max(now_ns(), stream->busy_until));
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  return give(&stream->busy_until, std::max(stream->busy_until, event->at_ns));
}

CUresult cuEventElapsedTime(float* ms, CUevent start, CUevent end) {
  if (!start->timed || !end->timed) return CUDA_ERROR_INVALID_HANDLE;
  if (now_ns() < end->at_ns) return CUDA_ERROR_NOT_READY;
  return give(ms, (end->at_ns - start->at_ns) / 1e6);
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
  if (stream->captured) return CUDA_ERROR_ILLEGAL_STATE;
  stream->captured.emplace();
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* to) {
  *to = new CUgraph_st{stream->captured.value()};
  stream->captured.reset();
  return CUDA_SUCCESS;
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode*, size_t* count) {
  return give(count, graph->nodes.size());
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* to, CUgraph graph, unsigned long long) {
  return give(to, new CUgraphExec_st{*graph});
}

CUresult cuGraphDestroy(CUgraph graph) { return destroy(graph); }
CUresult cuGraphExecDestroy(CUgraphExec graph) { return destroy(graph); }

CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
  const std::scoped_lock lock(mutex);
  on_api_call();
  for (Activity node : graph->nodes) {
    node.graph = 1;  // its correlation is stale, as CUPTI 13.0's can be
    run(stream, node);
  }
  return CUDA_SUCCESS;
}

CUresult cuProfilerStart() { return set_profiling(true); }
CUresult cuProfilerStop() { return set_profiling(false); }
