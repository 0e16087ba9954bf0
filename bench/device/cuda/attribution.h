// From CUPTI's records to the times of calls. Nothing here needs a GPU.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "bench/device/device.h"

namespace sdpa::cuda {

// A kernel, memset or copy. Times are CUPTI's; both are zero where it could not take them.
struct Work {
  std::uint32_t correlation = 0;
  std::uint64_t start_ns = 0;
  std::uint64_t end_ns = 0;
  std::uint32_t stream = 0;
  Kernel kernel;  // without time_us and launches
  bool in_graph = false;
};

// A call of the runtime or the driver, on any thread. The work it launched has its correlation.
struct ApiCall {
  std::uint32_t correlation = 0;
  std::uint64_t start_ns = 0;
};

// Device memory taken, or given back (`bytes` is then zero).
struct Allocation {
  std::uint64_t at_ns = 0;
  std::uint64_t address = 0;
  std::int64_t bytes = 0;
};

struct Records {
  std::vector<Work> work;
  std::vector<ApiCall> api_calls;
  std::size_t dropped = 0;
};

// The host's time inside one call of the backend, or inside one launch of the harness's own.
struct Window {
  std::uint64_t start_ns = 0;
  std::uint64_t end_ns = 0;
  bool timed = true;      // false for the harness's
  bool is_aside = false;  // untimed, and any work may be launched in it
};

struct Attribution {
  std::string voided;                    // why the records cannot be trusted, or empty
  std::vector<std::vector<Work>> calls;  // one for each timed window, each in order of start
};

// Gives each piece of work to the window in which it was launched, whenever it then ran. The
// windows are in order and apart. CUPTI before 13.1.1 can give a graph's work a wrong correlation,
// and the driver can launch outside its public API. Such work goes to the call that follows the
// harness's latest kernel on the GPU.
Attribution attribute(Records records, const std::vector<Window>& windows);

// The length of the union of the work, and the time from its first start to its last end.
double busy_us(const std::vector<Work>& call);
double span_us(const std::vector<Work>& call);

// The kernels of an average call, in the order of their first launch.
std::vector<Kernel> kernels_of(const std::vector<std::vector<Work>>& calls);

// A track for each stream, and a further one for work that overlaps its stream's previous work.
// `offset_ns` takes CUPTI's clock to the steady clock.
std::vector<Span> spans_of(const std::vector<Work>& call, std::int64_t offset_ns);

// The most bytes held at once. Memory taken before the first record counts for nothing.
std::int64_t peak_bytes(std::vector<Allocation> allocations);

}  // namespace sdpa::cuda
