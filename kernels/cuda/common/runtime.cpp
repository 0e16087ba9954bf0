#include "kernels/cuda/common/runtime.h"

#include <cstdio>
#include <new>
#include <string>

#include "kernels/common/wrong_device.h"

namespace sdpa::kernels::cuda {

void check(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // so that the next caller does not find this error
  if (status == cudaErrorMemoryAllocation) throw std::bad_alloc();
  throw std::runtime_error(std::string(what) + ": " + cudaGetErrorString(status));
}

DeviceProperties device_properties() {
  int device = 0;
  check(cudaGetDevice(&device), "cudaGetDevice");
  const auto get = [device](cudaDeviceAttr attribute) {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, attribute, device), "cudaDeviceGetAttribute");
    return value;
  };
  return {.capability =
              10 * get(cudaDevAttrComputeCapabilityMajor) + get(cudaDevAttrComputeCapabilityMinor),
          .multiprocessors = get(cudaDevAttrMultiProcessorCount),
          .shared_per_block = get(cudaDevAttrMaxSharedMemoryPerBlockOptin),
          .shared_per_multiprocessor = get(cudaDevAttrMaxSharedMemoryPerMultiprocessor),
          .l2_bytes = get(cudaDevAttrL2CacheSize)};
}

void require_chip(int least) {
  const int capability = device_properties().capability;
  refuse_device_if(capability < least, "needs a GPU of sm_" + std::to_string(least) +
                                           " or later, and this is sm_" +
                                           std::to_string(capability));
}

DeviceBuffer::DeviceBuffer(std::size_t bytes) {
  if (bytes == 0) return;
  void* data = nullptr;
  if (lender().allocate == nullptr) {
    check(cudaMalloc(&data, bytes), "cudaMalloc");
  } else if (data = lender().allocate(bytes); data == nullptr) {
    throw std::bad_alloc();
  }
  data_.reset(data);
}

// Unless the memory is lent, this and `zeroed` wait, because the harness's stream is not ordered
// after the default one.
DeviceBuffer::DeviceBuffer(const void* from_host, std::size_t bytes) : DeviceBuffer(bytes) {
  if (bytes == 0) return;
  if (lender().allocate != nullptr) {
    check(cudaMemcpyAsync(as(), from_host, bytes, cudaMemcpyHostToDevice,
                          static_cast<cudaStream_t>(lender().stream)),
          "cudaMemcpyAsync");
    return;
  }
  check(cudaMemcpy(as(), from_host, bytes, cudaMemcpyHostToDevice), "cudaMemcpy");
  check(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
}

DeviceBuffer DeviceBuffer::zeroed(std::size_t bytes) {
  DeviceBuffer buffer(bytes);
  if (bytes == 0) return buffer;
  if (lender().allocate != nullptr) {
    check(cudaMemsetAsync(buffer.as(), 0, bytes, static_cast<cudaStream_t>(lender().stream)),
          "cudaMemsetAsync");
    return buffer;
  }
  check(cudaMemset(buffer.as(), 0, bytes), "cudaMemset");
  check(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
  return buffer;
}

void DeviceBuffer::Free::operator()(void* data) const {
  if (lender().deallocate != nullptr) return lender().deallocate(data);
  if (const cudaError_t status = cudaFree(data); status != cudaSuccess) {
    std::fprintf(stderr, "cudaFree: %s\n", cudaGetErrorString(status));
  }
}

}  // namespace sdpa::kernels::cuda
