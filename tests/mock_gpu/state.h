// What the mock's driver and its CUPTI share. Hold `mutex` to use any of it.
#pragma once

#include <cupti_activity.h>

#include <mutex>
#include <string>

#include "tests/mock_gpu/mock_gpu.h"

struct CUevent_st {
  std::uint64_t at_ns = 0;
  bool timed = true;
};

namespace mock {

inline constexpr std::size_t kMemoryBytes = std::size_t{32} << 30;

inline std::recursive_mutex mutex;
inline thread_local bool context_lost = false;

// When all queued work ends, and before when no new work starts.
inline std::uint64_t all_busy_until = 0;
inline std::uint64_t all_wait_until = 0;

// What differs between the drivers: see driver_535.cpp and driver_580.cpp.
extern const int kServedCuda;
void* newer_entry_point(std::string_view name, int version);

struct Activity {
  CUpti_ActivityKind kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
  Kernel kernel;
  std::uint32_t correlation = 0;
  std::uint32_t stream = 0;
  std::uint32_t graph = 0;
  std::uint64_t start_ns = 0;
  std::uint64_t end_ns = 0;
};

std::uint64_t now_ns();
bool is_idle();

// The driver tells CUPTI of these. The first returns the call's correlation.
std::uint32_t on_api_call();
void on_work(const Activity& activity, bool cold);
void on_memory(CUdeviceptr address, std::size_t bytes, bool taken);

}  // namespace mock
