// The mock's memory. An allocation is mapped, so that its pages cost nothing until they are used.
#include <sys/mman.h>

#include <map>

#include "tests/mock_gpu/state.h"

namespace mock {
namespace {

std::map<std::uint64_t, std::span<std::byte>> allocations;

}  // namespace

std::span<std::byte> allocation_at(std::uint64_t address) {
  const std::scoped_lock lock(mutex);
  auto found = allocations.upper_bound(address);
  if (found == allocations.begin()) return {};
  --found;
  return address - found->first < found->second.size() ? found->second : std::span<std::byte>();
}

}  // namespace mock

using namespace mock;

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  *free = *total = kMemoryBytes;
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* to, size_t bytes) {
  if (context_lost) return CUDA_ERROR_INVALID_CONTEXT;
  if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
  if (bytes > kMemoryBytes) return CUDA_ERROR_OUT_OF_MEMORY;
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
  *to = reinterpret_cast<CUdeviceptr>(memory);
  const std::scoped_lock lock(mutex);
  allocations[*to] = {static_cast<std::byte*>(memory), bytes};
  on_memory(*to, bytes, true);
  return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
  const std::scoped_lock lock(mutex);
  const auto allocation = allocations.extract(address);
  if (!allocation) return CUDA_ERROR_INVALID_VALUE;
  on_memory(address, 0, false);
  munmap(allocation.mapped().data(), allocation.mapped().size());
  return CUDA_SUCCESS;
}
