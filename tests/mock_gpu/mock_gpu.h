// A make-believe H100 behind the driver's API, CUPTI, NVML and cuBLAS. Its memory is the host's,
// and its kernels take a given time on their stream.
//
// The variable SDPA_MOCK_FAULTS lists what goes wrong: settings.cpp has the names.
// SDPA_MOCK_CUPTI names a real CUPTI to load as the driver starts, as PyTorch loads its own first.
#pragma once

#include <cuda.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

#pragma GCC visibility push(default)
namespace mock {

inline constexpr int kL2Bytes = 1 << 20;
inline constexpr double kBytesPerS = 3e12;
inline constexpr double kCachedBytesPerS = 6e12;
inline constexpr double kFp8FlopsPerS = 1500e12;
inline constexpr double kHalfFlopsPerS = 800e12;
inline constexpr double kTf32FlopsPerS = 360e12;
inline constexpr double kFmaFlopsPerS = 50e12;
inline constexpr double kLaunchUs = 1.5;
inline constexpr double kWatts = 500;

struct Kernel {
  const char* name = "kernel";
  double time_us = 0;
  double cold_us = 0;  // more, after L2 was evicted
  double bf16_flops = 0;
  double ffma = 0;
  double cold_bytes = 0;  // read from DRAM after L2 was evicted
  // Called whenever it runs, in a graph too, and returns microseconds to add. An exception is a
  // fault of the device: nothing runs after it, and every wait fails with its message.
  std::function<double()> compute;
};

void launch(CUstream stream, const Kernel& kernel);
// The live allocation that holds this address, or an empty span.
std::span<std::byte> allocation_at(std::uint64_t address);
// The driver's release, such as "580.0", and the CUDA that it serves. SDPA_MOCK_CUDA, such as
// 12080, overrides the second without adding an entry point.
const char* driver_release();
int driver_cuda();
// The clock as a share of its usual rate. Kernels are slower by as much.
double clock_share();
bool has_fault(std::string_view name);
// What has happened since the last look, such as "profiler start", and kernels while it was on.
const char* take_log();

}  // namespace mock
#pragma GCC visibility pop
