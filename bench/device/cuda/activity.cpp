#include "bench/device/cuda/activity.h"

#include <cupti_activity.h>

#include <array>
#include <boost/core/demangle.hpp>
#include <cstdlib>
#include <mutex>
#include <set>
#include <utility>

#include "bench/device/cuda/cupti.h"

namespace sdpa::cuda {
namespace {

// Later versions of a record keep the fields of earlier ones in place.
using KernelRecord = CUpti_ActivityKernel9;
using MemsetRecord = CUpti_ActivityMemset4;
using CopyRecord = CUpti_ActivityMemcpy5;
using MemoryRecord = CUpti_ActivityMemory3;

constexpr std::size_t kBufferBytes = 1 << 20;
constexpr std::array kWorkKinds{CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMSET,
                                CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_KIND_RUNTIME,
                                CUPTI_ACTIVITY_KIND_DRIVER};

// CUPTI hands buffers back on a thread of its own, even while the process exits.
struct Inbox {
  std::mutex mutex;
  bool wants_work = false;  // records that nobody wants are thrown away as they come
  bool wants_allocations = false;
  Records records;
  std::vector<Allocation> allocations;
  bool allocations_lost = false;
};

Inbox& inbox() {
  static auto* const never_destroyed = new Inbox;
  return *never_destroyed;
}

// Switching a kind off and on makes CUPTI leak memory and lose records, so each stays on.
std::set<CUpti_ActivityKind> enabled;

void enable(CUpti_ActivityKind kind) {
  if (enabled.contains(kind)) return;
  SDPA_CUPTI(cuptiActivityEnable, kind);
  enabled.insert(kind);
}

Work work_of(const auto& record, const Kernel& kernel) {
  return {.correlation = record.correlationId,
          .start_ns = record.start,
          .end_ns = record.end,
          .stream = record.streamId,
          .kernel = kernel,
          .in_graph = record.graphId != 0};
}

Kernel kernel_of(const KernelRecord& record) {
  const std::string name = record.name != nullptr ? record.name : "unnamed";
  // Other names would be read as types: "f" as "float".
  return {.name = name.starts_with("_Z") ? boost::core::demangle(name.c_str()) : name,
          .grid = {record.gridX, record.gridY, record.gridZ},
          .block = {record.blockX, record.blockY, record.blockZ},
          .registers = record.registersPerThread,
          .shared_bytes = record.staticSharedMemory + record.dynamicSharedMemory};
}

void keep(const MemoryRecord& record, Inbox& into) {
  if (record.memoryKind != CUPTI_ACTIVITY_MEMORY_KIND_DEVICE &&
      record.memoryKind != CUPTI_ACTIVITY_MEMORY_KIND_MANAGED) {
    return;
  }
  const bool taken = record.memoryOperationType == CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION;
  into.allocations.push_back(
      {record.timestamp, record.address, taken ? static_cast<std::int64_t>(record.bytes) : 0});
}

void keep(const CUpti_Activity* record, Inbox& into) {
  const bool is_memory = record->kind == CUPTI_ACTIVITY_KIND_MEMORY2;
  if (!(is_memory ? into.wants_allocations : into.wants_work)) return;
  std::vector<Work>& work = into.records.work;
  switch (record->kind) {
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL: {
      const auto& kernel = *reinterpret_cast<const KernelRecord*>(record);
      work.push_back(work_of(kernel, kernel_of(kernel)));
      break;
    }
    case CUPTI_ACTIVITY_KIND_MEMSET:
      work.push_back(work_of(*reinterpret_cast<const MemsetRecord*>(record), {"memset"}));
      break;
    case CUPTI_ACTIVITY_KIND_MEMCPY:
      work.push_back(work_of(*reinterpret_cast<const CopyRecord*>(record), {"memcpy"}));
      break;
    case CUPTI_ACTIVITY_KIND_RUNTIME:
    case CUPTI_ACTIVITY_KIND_DRIVER: {
      const auto& api = *reinterpret_cast<const CUpti_ActivityAPI*>(record);
      into.records.api_calls.push_back({api.correlationId, api.start});
      break;
    }
    case CUPTI_ACTIVITY_KIND_MEMORY2:
      keep(*reinterpret_cast<const MemoryRecord*>(record), into);
      break;
    default:
      break;
  }
}

void note_dropped(std::size_t count) {
  const std::scoped_lock lock(inbox().mutex);
  inbox().records.dropped += count;
  inbox().allocations_lost |= count > 0;
}

// Looked up beforehand, since nothing may throw on CUPTI's thread.
decltype(&cuptiActivityGetNextRecord) next_record = nullptr;

void CUPTIAPI lend_buffer(std::uint8_t** buffer, std::size_t* bytes, std::size_t* most_records) {
  *buffer = static_cast<std::uint8_t*>(std::calloc(kBufferBytes, 1));
  *bytes = *buffer != nullptr ? kBufferBytes : 0;
  *most_records = 0;
}

void CUPTIAPI read_buffer(CUcontext /*context*/, std::uint32_t /*stream*/, std::uint8_t* buffer,
                          std::size_t /*bytes*/, std::size_t used_bytes) {
  CUptiResult status = CUPTI_ERROR_MAX_LIMIT_REACHED;
  if (used_bytes > 0) {
    const std::scoped_lock lock(inbox().mutex);
    CUpti_Activity* record = nullptr;
    while ((status = next_record(buffer, used_bytes, &record)) == CUPTI_SUCCESS) {
      keep(record, inbox());
    }
  }
  // Any other status stands for an incomplete record, which hides those after it.
  if (status != CUPTI_ERROR_MAX_LIMIT_REACHED) note_dropped(1);
  std::free(buffer);
}

// Forced, so that an incomplete record is seen rather than kept back with its whole buffer.
void flush() {
  SDPA_CUPTI(cuptiActivityFlushAll, CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  std::size_t dropped = 0;
  SDPA_CUPTI(cuptiActivityGetNumDroppedRecords, nullptr, 0, &dropped);
  note_dropped(dropped);
}

// Returns what was kept so far.
Records want_work(bool wanted) {
  const std::scoped_lock lock(inbox().mutex);
  inbox().wants_work = wanted;
  return std::exchange(inbox().records, {});
}

}  // namespace

void claim_cupti() {
  next_record = SDPA_CUPTI_FUNCTION(cuptiActivityGetNextRecord);
  SDPA_CUPTI(cuptiActivityRegisterCallbacks, lend_buffer, read_buffer);
}

void stop_tracing() {
  if (enabled.empty()) return;
  flush();
  for (const auto kind : std::exchange(enabled, {})) SDPA_CUPTI(cuptiActivityDisable, kind);
}

std::uint64_t cupti_ns() {
  std::uint64_t now = 0;
  SDPA_CUPTI(cuptiGetTimestamp, &now);
  return now;
}

Records record_work(const Gpu& gpu, const Call& launches) {
  gpu.synchronize();
  for (const auto kind : kWorkKinds) enable(kind);
  flush();
  want_work(true);
  try {
    launches();
    gpu.synchronize();
    flush();
  } catch (...) {
    want_work(false);
    throw;
  }
  return want_work(false);
}

AllocationWatch::AllocationWatch() {
  enable(CUPTI_ACTIVITY_KIND_MEMORY2);
  flush();
  const std::scoped_lock lock(inbox().mutex);
  inbox().wants_allocations = true;
  inbox().allocations.clear();
  inbox().allocations_lost = false;
}

AllocationWatch::~AllocationWatch() {
  const std::scoped_lock lock(inbox().mutex);
  inbox().wants_allocations = false;
}

std::optional<std::int64_t> AllocationWatch::peak() const {
  flush();
  const std::scoped_lock lock(inbox().mutex);
  if (inbox().allocations_lost) return std::nullopt;
  return peak_bytes(inbox().allocations);
}

}  // namespace sdpa::cuda
