#include "bench/device/cuda/gpu.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "bench/base/errors.h"
#include "bench/device/driver.h"

namespace sdpa::embedded {
std::string_view device_kernels();
}

namespace sdpa::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kOldestChip = 75;

CUdevice find_device(int index) {
  int count = 0;
  SDPA_CUDA(cuDeviceGetCount, &count);
  if (index >= count) {
    throw NoGpu(
        fmt::format("there is no cuda:{}: the last visible GPU is cuda:{}", index, count - 1));
  }
  CUdevice device = 0;
  SDPA_CUDA(cuDeviceGet, &device, index);
  return device;
}

CUcontext primary_context(CUdevice device) {
  CUcontext context = nullptr;
  const CUresult status = cuDevicePrimaryCtxRetain(&context, device);
  if (status == CUDA_ERROR_DEVICE_UNAVAILABLE) {
    throw std::runtime_error(
        "the GPU admits no further process, and each backend runs in one of its own: it needs the "
        "default compute mode ('nvidia-smi -c DEFAULT'), or MPS");
  }
  if (status == CUDA_ERROR_OUT_OF_MEMORY) {
    throw std::runtime_error(
        "the GPU has no memory left for another process; end those that 'nvidia-smi' lists, or "
        "choose another GPU with --device cuda:N");
  }
  check(status, "cuDevicePrimaryCtxRetain");
  return context;
}

CUmodule load_kernels() {
  CUmodule kernels = nullptr;
  const CUresult status =
      cuModuleLoadData(&kernels, std::string(embedded::device_kernels()).c_str());
  if (status == CUDA_ERROR_JIT_COMPILER_NOT_FOUND ||
      status == CUDA_ERROR_JIT_COMPILATION_DISABLED) {
    throw std::runtime_error(
        "the driver cannot compile the timer's kernels; unset CUDA_DISABLE_PTX_JIT, or install the "
        "driver's libnvidia-ptxjitcompiler");
  }
  check(status, "cuModuleLoadData");
  return kernels;
}

}  // namespace

void check(CUresult status, const char* what) {
  if (status == CUDA_SUCCESS) return;
  const char* text = nullptr;
  cuGetErrorString(status, &text);
  const std::string message =
      fmt::format("{}: {} (CUDA error {})", what, text != nullptr ? text : "unknown", int{status});
  if (status == CUDA_ERROR_OUT_OF_MEMORY) throw OutOfMemory(message);
  throw std::runtime_error(message);
}

std::byte* allocate(std::size_t bytes) {
  CUdeviceptr address = 0;
  const CUresult status = cuMemAlloc(&address, std::max<std::size_t>(bytes, 1));
  if (status == CUDA_ERROR_OUT_OF_MEMORY) {
    std::size_t free = 0;
    std::size_t total = 0;
    SDPA_CUDA(cuMemGetInfo, &free, &total);
    throw OutOfMemory(fmt::format("cannot allocate {} MiB: {} of the GPU's {} MiB are free",
                                  bytes >> 20, free >> 20, total >> 20));
  }
  check(status, "cuMemAlloc");
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

void release(std::byte* memory) noexcept { cuMemFree(address_of(memory)); }

int driver_version() {
  int version = 0;
  SDPA_CUDA(cuDriverGetVersion, &version);
  return version;
}

void* newer_entry_point(const char* name, int version) {
  if (driver_version() < version) return nullptr;
  void* function = nullptr;
  CUdriverProcAddressQueryResult found{};
  const CUresult status =
      cuGetProcAddress(name, &function, version, CU_GET_PROC_ADDRESS_DEFAULT, &found);
  return status == CUDA_SUCCESS && found == CU_GET_PROC_ADDRESS_SUCCESS ? function : nullptr;
}

Gpu::Gpu(int index) : device_(find_device(index)) {
  if (capability() < kOldestChip) {
    throw std::runtime_error(fmt::format(
        "this GPU is sm_{}, and sdpa-bench needs sm_{} (Turing) or later; choose another with "
        "--device cuda:N",
        capability(), kOldestChip));
  }
  context_ = primary_context(device_);
  make_current();
  CUstream stream = nullptr;
  SDPA_CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  stream_.reset(stream);
  kernels_.reset(load_kernels());
  blocks_ = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) *
            (attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR) / kThreads);
}

int Gpu::attribute(CUdevice_attribute which) const {
  int value = 0;
  SDPA_CUDA(cuDeviceGetAttribute, &value, which, device_);
  return value;
}

int Gpu::capability() const {
  return 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
         attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
}

std::string Gpu::bus_id() const {
  std::array<char, 32> text{};
  SDPA_CUDA(cuDeviceGetPCIBusId, text.data(), text.size(), device_);
  return text.data();
}

void Gpu::make_current() const { SDPA_CUDA(cuCtxSetCurrent, context_); }

void Gpu::synchronize() const {
  make_current();
  check(cuCtxSynchronize(), "the GPU's work failed");
}

void Gpu::launch(const char* kernel, int blocks, int threads, auto... arguments) const {
  CUfunction function = nullptr;
  SDPA_CUDA(cuModuleGetFunction, &function, kernels_.get(), kernel);
  std::array<void*, sizeof...(arguments)> pointers{&arguments...};
  SDPA_CUDA(cuLaunchKernel, function, blocks, 1, 1, threads, 1, 1, 0, stream(), pointers.data(),
            nullptr);
}

void Gpu::read(const std::byte* memory, std::size_t bytes, int repeats) const {
  launch("sdpa_bench_read", blocks_, kThreads, address_of(memory), std::uint64_t{bytes / 16},
         repeats, ~std::uint32_t{0});
}

void Gpu::scramble(std::byte* memory, std::size_t bytes, std::uint32_t fixed,
                   std::uint32_t varied) const {
  launch("sdpa_bench_scramble", blocks_, kThreads, address_of(memory), std::uint64_t{bytes / 4},
         fixed, varied);
}

void Gpu::wait(double duration_us) const {
  launch("sdpa_bench_wait", 1, 1, static_cast<std::uint64_t>(duration_us * 1e3));
}

}  // namespace sdpa::cuda
