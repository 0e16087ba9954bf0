// The CUDA runtime, with statuses as exceptions and memory as an owner.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <memory>
#include <vector>

#include "kernels/common/plugin.h"

namespace sdpa::kernels::cuda {

// Throws std::bad_alloc where the device is out of memory, else an error that names `what`.
void check(cudaError_t status, const char* what);

inline cudaStream_t stream_of(const SdpaCall& call) {
  return static_cast<cudaStream_t>(call.stream);
}

struct DeviceProperties {
  int capability = 0;  // 10 * major + minor
  int multiprocessors = 0;
  int shared_per_block = 0;  // bytes, for a kernel that asks for them
  int shared_per_multiprocessor = 0;
  int l2_bytes = 0;
};

// Of the current device.
DeviceProperties device_properties();
// Refuses a device of a lower capability.
void require_chip(int least);

// Device memory, aligned to 256 bytes. The contents are in place for the plan's first call.
class DeviceBuffer {
 public:
  DeviceBuffer() = default;
  // Uninitialised.
  explicit DeviceBuffer(std::size_t bytes);
  DeviceBuffer(const void* from_host, std::size_t bytes);
  template <class T>
  explicit DeviceBuffer(const std::vector<T>& values)
      : DeviceBuffer(values.data(), values.size() * sizeof(T)) {}
  static DeviceBuffer zeroed(std::size_t bytes);

  // Null where the buffer is empty.
  template <class T = void>
  T* as() const {
    return static_cast<T*>(data_.get());
  }

 private:
  struct Free {
    void operator()(void* data) const;
  };
  std::unique_ptr<void, Free> data_;
};

}  // namespace sdpa::kernels::cuda
