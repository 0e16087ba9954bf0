#include "tests/ptx/machine.h"

#include <algorithm>
#include <cstdlib>

namespace sdpa::ptx {

void Mbarrier::change(int arrivals, int more_bytes) {
  pending -= arrivals;
  bytes += more_bytes;
  require(pending >= 0, "more arrivals than the mbarrier's count in one phase");
  require(std::abs(bytes) < 1 << 20, "an mbarrier's count of bytes is out of range");
  if (pending != 0 || bytes != 0) return;
  pending = count;
  phase ^= 1;
}

std::byte* Block::shared_at(std::uint64_t address, std::size_t bytes, std::size_t alignment) {
  const std::uint32_t offset = address & kOffsetBits;
  require(address == address_of(offset) && offset >= kSharedBase && offset + bytes <= shared.size(),
          "an access outside the block's shared memory");
  require((offset & (alignment - 1)) == 0, "a misaligned access to shared memory");
  return &shared[offset];
}

std::byte* Block::shared_to_write(std::uint64_t address, std::size_t bytes, const Warp& writer) {
  std::byte* place = shared_at(address, bytes, bytes);
  unfenced[(address & kOffsetBits) / kChunkBytes] |= Mask{1} << writer.index;
  return place;
}

std::byte* Block::shared_to_read_async(std::uint64_t address, std::size_t bytes) {
  std::byte* place = shared_at(address, bytes, kChunkBytes);
  const auto chunks =
      std::span(unfenced).subspan((address & kOffsetBits) / kChunkBytes, bytes / kChunkBytes);
  require(std::ranges::all_of(chunks, std::logical_not()),
          "it reads shared memory that was written with no fence.proxy.async after");
  return place;
}

Mbarrier& Block::mbarrier_at(std::uint64_t address) {
  require(live_warps > 0, "the block that holds this mbarrier has exited");
  const auto found = mbarriers.find(address);
  require(found != mbarriers.end(), "no mbarrier has been initialised at this address");
  return found->second;
}

Block& Cluster::block_of(std::uint64_t shared_address) {
  require(shared_address >> kRankShift < blocks.size(), "no such block in the cluster");
  return blocks[shared_address >> kRankShift];
}

std::byte* Cluster::global_at(std::uint64_t address, std::size_t bytes, std::size_t alignment) {
  const auto offset = [&] {
    return address - reinterpret_cast<std::uint64_t>(latest_allocation.data());
  };
  if (offset() >= latest_allocation.size()) latest_allocation = allocations(address);
  require(offset() < latest_allocation.size() && offset() + bytes <= latest_allocation.size(),
          "an access outside every allocation of global memory");
  require((address & (alignment - 1)) == 0, "a misaligned access to global memory");
  return &latest_allocation[offset()];
}

std::byte* Cluster::parameter_at(std::uint64_t offset, std::size_t bytes, std::size_t alignment) {
  require(offset < parameters.size() && offset + bytes <= parameters.size(),
          "an access outside the kernel's parameters");
  require((offset & (alignment - 1)) == 0, "a misaligned access to a parameter");
  return &parameters[offset];
}

}  // namespace sdpa::ptx
