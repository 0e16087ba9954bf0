// The state that instructions act on: a cluster of blocks of warps, and their memories.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <utility>

#include "tests/ptx/fault.h"
#include "tests/ptx/registers.h"

namespace sdpa::ptx {

// A shared address has its block's rank from this bit on, as in a cluster's window.
inline constexpr int kRankShift = 24;
inline constexpr std::uint32_t kOffsetBits = (1U << kRankShift) - 1;
// Past what the system keeps, and no better aligned than CUDA promises.
inline constexpr std::uint32_t kSharedBase = 1024 + 16;
// Where generic addresses find the other spaces. No host address is that high.
inline constexpr std::uint64_t kSharedWindow = std::uint64_t{1} << 60;
inline constexpr std::uint64_t kParameterWindow = std::uint64_t{2} << 60;

inline constexpr int kChunkBytes = 16;
using Chunk = std::array<std::byte, kChunkBytes>;

// Asynchronous work in commit groups. It is finished as late as the kernel allows.
template <class Work>
class Groups {
 public:
  void add(Work work) { open_.push_back(std::move(work)); }
  void commit() { committed_.push_back(std::exchange(open_, {})); }
  // Finishes all but the newest `pending` groups.
  void await(std::size_t pending, const auto& finish) {
    for (; committed_.size() > pending; committed_.erase(committed_.begin())) {
      for (const Work& work : committed_.front()) finish(work);
    }
  }
  bool idle() const {
    for (const std::vector<Work>& group : committed_) {
      if (!group.empty()) return false;
    }
    return open_.empty();
  }

 private:
  std::vector<std::vector<Work>> committed_;
  std::vector<Work> open_;
};

struct HeldChunk {
  std::byte* place;
  Chunk bytes;
  std::size_t size = kChunkBytes;
};

struct Block;

// Lanes that are at one instruction.
struct Path {
  int next;
  Mask lanes;
};

struct Warp {
  Block* block = nullptr;
  int index = 0;  // in its block
  Registers registers;
  std::vector<Path> paths;  // in the order of their instructions
  Mask alive = 0;

  int awaited_generation = -1;  // of the block's barrier at which it waits
  int cluster_arrivals = 0;
  int register_limit = 0;  // of setmaxnreg
  bool fenced = false;     // by wgmma.fence, since the last wait

  Lanes<Groups<HeldChunk>> copies;              // of cp.async: what is yet to land
  Lanes<Groups<std::function<void()>>> stores;  // bulk ones, from shared memory
  Groups<HeldChunk> product_operands;           // as wgmma found them
};

struct Barrier {
  int arrived = 0;  // threads
  int generation = 0;
};

struct Mbarrier {
  int count = 0;
  int pending = 0;
  int bytes = 0;  // expected; negative where they land first
  int phase = 0;

  void change(int arrivals, int more_bytes);
};

struct Cluster;

struct Block {
  Cluster* cluster = nullptr;
  int rank = 0;
  std::vector<Warp> warps;
  int live_warps = 0;
  int spare_registers = 0;
  std::array<Barrier, 16> barriers{};
  std::map<std::uint32_t, Mbarrier> mbarriers;

  std::vector<std::byte> shared;
  // For each chunk, the warps that have written to it and have not fenced the async proxy since.
  std::vector<Mask> unfenced;

  std::uint32_t address_of(std::uint32_t offset) const { return offset | rank << kRankShift; }
  // These check the bounds and the alignment. The last is for TMA and wgmma.
  std::byte* shared_at(std::uint64_t address, std::size_t bytes, std::size_t alignment);
  std::byte* shared_to_write(std::uint64_t address, std::size_t bytes, const Warp& writer);
  std::byte* shared_to_read_async(std::uint64_t address, std::size_t bytes);
  Mbarrier& mbarrier_at(std::uint64_t address);
};

// The allocation of global memory that holds an address, or an empty span.
using Allocations = std::function<std::span<std::byte>(std::uint64_t address)>;

struct Cluster {
  std::vector<Block> blocks;
  std::vector<std::function<void()>> loads;  // of TMA; each lands when it is called
  std::vector<std::byte> parameters;
  Allocations allocations;
  std::span<std::byte> latest_allocation;
  std::uint64_t steps = 0;  // instructions of warps so far

  Block& block_of(std::uint64_t shared_address);
  std::byte* global_at(std::uint64_t address, std::size_t bytes, std::size_t alignment);
  std::byte* parameter_at(std::uint64_t offset, std::size_t bytes, std::size_t alignment);
};

}  // namespace sdpa::ptx
