// The runtime's errors, device and memory.
#include "tests/mock_gpu/runtime/runtime.h"

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

namespace mock {
namespace {

cudaError_t last_status = cudaSuccess;
std::string last_message;
std::vector<std::span<std::byte>> registered;

// The two APIs number their statuses alike.
cudaError_t from_driver(CUresult status) {
  if (status == CUDA_SUCCESS) return cudaSuccess;
  const char* text = nullptr;
  cuGetErrorString(status, &text);
  return fail(static_cast<cudaError_t>(status), text);
}

CUdeviceptr address_of(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

cudaError_t check_range(const void* first, std::size_t bytes) {
  const std::span<std::byte> memory = reachable_memory(address_of(first));
  if (address_of(first) + bytes <= address_of(memory.data()) + memory.size()) return cudaSuccess;
  return fail(cudaErrorInvalidValue, "the range is not inside one allocation");
}

}  // namespace

cudaError_t fail(cudaError_t status, std::string message) {
  last_message = std::move(message);
  return last_status = status;
}

CUstream stream_or_default(cudaStream_t stream) {
  static CUstream own = nullptr;
  if (stream == nullptr && own == nullptr) cuStreamCreate(&own, 0);
  return stream != nullptr ? stream : own;
}

std::span<std::byte> reachable_memory(std::uint64_t address) {
  for (const std::span<std::byte> memory : registered) {
    if (address - address_of(memory.data()) < memory.size()) return memory;
  }
  return allocation_at(address);
}

}  // namespace mock

using namespace mock;

cudaError_t cudaGetLastError() { return std::exchange(last_status, cudaSuccess); }
const char* cudaGetErrorString(cudaError_t) { return last_message.c_str(); }

cudaError_t cudaRuntimeGetVersion(int* to) {
  *to = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* to) {
  int driver = 0;
  cuDriverGetVersion(&driver);
  if (driver / 1000 < CUDART_VERSION / 1000) {
    return fail(cudaErrorInsufficientDriver, "the driver is too old for this runtime");
  }
  if (has_fault("broken_runtime")) return fail(cudaErrorUnknown, "the mock's runtime is broken");
  *to = 0;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* to, cudaDeviceAttr which, int device) {
  return from_driver(cuDeviceGetAttribute(to, static_cast<CUdevice_attribute>(which), device));
}

cudaError_t cudaDeviceSynchronize() { return from_driver(cuCtxSynchronize()); }

// New memory is NaN.
cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return from_driver(cuMemGetInfo(free, total));
}

cudaError_t cudaMalloc(void** to, size_t bytes) {
  const cudaError_t status = from_driver(cuMemAlloc(reinterpret_cast<CUdeviceptr*>(to), bytes));
  if (status == cudaSuccess) std::memset(*to, 0xff, bytes);
  return status;
}

cudaError_t cudaFree(void* memory) { return from_driver(cuMemFree(address_of(memory))); }

cudaError_t cudaHostRegister(void* memory, size_t bytes, unsigned) {
  registered.emplace_back(static_cast<std::byte*>(memory), bytes);
  return cudaSuccess;
}

cudaError_t cudaHostUnregister(void* memory) {
  std::erase_if(registered, [&](std::span<std::byte> one) { return one.data() == memory; });
  return cudaSuccess;
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  cudaError_t status = check_range(kind == cudaMemcpyDeviceToHost ? from : to, bytes);
  if (status == cudaSuccess) status = cudaDeviceSynchronize();
  if (status == cudaSuccess) std::memcpy(to, from, bytes);
  return status;
}

// From pageable memory, the real one has also read its source by the time that it returns.
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t /*stream*/) {
  return cudaMemcpy(to, from, bytes, kind);
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  if (const cudaError_t status = check_range(to, bytes); status != cudaSuccess) return status;
  return from_driver(cuMemsetD8Async(address_of(to), value, bytes, stream_or_default(stream)));
}

cudaError_t cudaMemset(void* to, int value, size_t bytes) {
  return cudaMemsetAsync(to, value, bytes, nullptr);
}
