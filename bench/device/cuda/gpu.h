// One GPU through the driver's API, which leaves a Python process its own CUDA runtime.
#pragma once

#include <cuda.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>

namespace sdpa::cuda {

// Throws OutOfMemory, or an error that names `what`.
void check(CUresult status, const char* what);
#define SDPA_CUDA(function, ...) ::sdpa::cuda::check(function(__VA_ARGS__), #function)

// Destroying fails only once the context is lost, which the next checked call reports.
template <auto Destroy>
struct Destroyer {
  void operator()(auto* handle) const { Destroy(handle); }
};
template <class Handle, auto Destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Destroy>>;

inline CUdeviceptr address_of(const std::byte* memory) {
  return reinterpret_cast<CUdeviceptr>(memory);
}

// Throws OutOfMemory.
std::byte* allocate(std::size_t bytes);
void release(std::byte* memory) noexcept;
using Memory = Owned<std::byte*, release>;

// As CUDA writes it: 12020 is 12.2.
int driver_version();

// An entry point that came with CUDA `version`, after the oldest supported driver. Null before.
void* newer_entry_point(const char* name, int version);

class Gpu {
 public:
  // Uses the device's primary context, which every CUDA runtime shares. The driver has been
  // started. Throws NoGpu for an index beyond the last.
  explicit Gpu(int index);

  CUdevice device() const { return device_; }
  CUcontext context() const { return context_; }
  CUstream stream() const { return stream_.get(); }
  int attribute(CUdevice_attribute which) const;
  std::size_t l2_bytes() const { return attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE); }
  int capability() const;  // 90 for sm_90
  std::string bus_id() const;

  // A backend may have left the thread on another GPU, as cudaSetDevice(0) does.
  void make_current() const;
  // Makes the context current, and waits for every stream.
  void synchronize() const;

  // Memory for `read` holds no other bits.
  static constexpr std::uint32_t kReadableBits = 0x7fffffff;

  // Each of these queues one kernel. See kernels.ptx.
  void read(const std::byte* memory, std::size_t bytes, int repeats = 1) const;
  void scramble(std::byte* memory, std::size_t bytes, std::uint32_t fixed,
                std::uint32_t varied) const;
  void wait(double duration_us) const;

 private:
  void launch(const char* kernel, int blocks, int threads, auto... arguments) const;

  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
  Owned<CUstream, cuStreamDestroy> stream_;
  Owned<CUmodule, cuModuleUnload> kernels_;
  int blocks_ = 0;  // as many as run at once
};

}  // namespace sdpa::cuda
