// What the build knew of CUDA. The device itself uses none of it, but the native backends do.
#pragma once

#include <string>

namespace sdpa::cuda {

// The major versions of CUDA whose libraries the device can use.
inline constexpr int kOldestMajor = 12;
inline constexpr int kNewestMajor = 13;

// As CUDA writes it: 12040 is 12.4. Zero for a build without a toolkit. In a wheel that has the
// backends for several, it is the one in use.
int toolkit_version();

// Why the native backends cannot run on this driver, with the cure; empty where they can.
std::string why_no_native_backends(int driver_version);

std::string how_to_get_libraries(int driver_version);

// The CUPTI that tools/setup installs, which has the range profiler.
std::string own_cupti();

}  // namespace sdpa::cuda
