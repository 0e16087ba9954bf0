// CUPTI's activity records. CUPTI is one for the process, and so is what these functions keep.
#pragma once

#include <cstdint>
#include <optional>

#include "bench/device/cuda/attribution.h"
#include "bench/device/cuda/gpu.h"

namespace sdpa::cuda {

// Comes after load_cupti(), and before all else here. Throws CuptiError where CUPTI is taken or
// forbidden.
void claim_cupti();

// Tracing starts when it is first needed and then stays on. This ends it until it is needed again,
// as the range profiler requires. The GPU must be idle.
void stop_tracing();

// The clock of the records.
std::uint64_t cupti_ns();

// The work that `launches` gives the GPU, and the API calls that all threads make meanwhile.
Records record_work(const Gpu& gpu, const Call& launches);

// Records device memory that is taken and given back while it lives.
class AllocationWatch {
 public:
  AllocationWatch();
  AllocationWatch(const AllocationWatch&) = delete;
  AllocationWatch& operator=(const AllocationWatch&) = delete;
  ~AllocationWatch();

  // Empty where records were dropped.
  std::optional<std::int64_t> peak() const;
};

}  // namespace sdpa::cuda
