// NVTX ranges in the domain "sdpa-bench". A build without the CUDA device has none.
#pragma once

#include <string>

namespace sdpa {

// The range around the one call that Device::profile() shows to a profiler.
inline constexpr const char* kProfiledCall = "call";

class NvtxRange {
 public:
  explicit NvtxRange(const std::string& name);
  NvtxRange(const NvtxRange&) = delete;
  NvtxRange& operator=(const NvtxRange&) = delete;
  ~NvtxRange();
};

}  // namespace sdpa
