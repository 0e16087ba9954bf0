// Runs a kernel's warps in turns.
#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "tests/ptx/kernel.h"

namespace sdpa::ptx {
namespace {

constexpr int kRegistersOfAMultiprocessor = 65536;

class Scheduler {
 public:
  Scheduler(const Kernel& kernel, const Launch& launch, Cluster& cluster, std::mt19937& random)
      : kernel_(kernel), launch_(launch), cluster_(cluster), random_(random) {
    cluster_.blocks.resize(launch.cluster);
    for (Block& block : cluster_.blocks) {
      block.warps.resize((launch.threads + kLanes - 1) / kLanes, {.registers = kernel.registers});
      for (Warp& warp : block.warps) warps_.push_back(&warp);
    }
  }

  void run_cluster(unsigned index) {
    first_block_ = index * launch_.cluster;
    for (unsigned rank = 0; rank < launch_.cluster; ++rank) start_block(static_cast<int>(rank));
    while (std::ranges::any_of(warps_, &Warp::alive)) {
      const std::uint64_t before = cluster_.steps;
      std::ranges::shuffle(warps_, random_);
      for (Warp* warp : warps_) take_turn(*warp, 1 << random_() % 16);
      const bool stuck = cluster_.steps == before;
      if (stuck && cluster_.loads.empty()) throw Fault(describe_deadlock());
      if (!cluster_.loads.empty() && (stuck || random_() % 8 == 0)) land_a_load();
    }
    require(cluster_.loads.empty(), "a block exits while a TMA load is under way");
  }

 private:
  // Registers keep the last block's values, which a kernel may not rely on any more than on NaN.
  void start_block(int rank) {
    Block& block = cluster_.blocks[rank];
    const std::size_t bytes = kernel_.dynamic_shared_base + launch_.shared_bytes;
    block = {.cluster = &cluster_,
             .rank = rank,
             .warps = std::move(block.warps),
             .shared = std::vector(bytes, kPoison),
             .unfenced = std::vector<Mask>(bytes / kChunkBytes + 1)};
    for (Warp& warp : block.warps) {
      const int index = block.live_warps++;
      const int threads = static_cast<int>(launch_.threads);
      const Mask lanes = kAllLanes >> std::max((index + 1) * kLanes - threads, 0);
      warp = {.block = &block,
              .index = index,
              .registers = std::move(warp.registers),
              .paths = {{0, lanes}},
              .alive = lanes,
              .register_limit = std::min(kRegistersOfAMultiprocessor / threads, 255) / 8 * 8};
      for (const Special& special : kernel_.specials) {
        Lanes<std::uint64_t> values;
        for (int lane = 0; lane < kLanes; ++lane) values[lane] = value_of(special, warp, lane);
        warp.registers.write_bits(special.place, values);
      }
    }
  }

  std::uint64_t value_of(const Special& special, const Warp& warp, int lane) const {
    switch (special.kind) {
      case Special::Kind::thread:
        return warp.index * kLanes + lane;
      case Special::Kind::lane:
        return lane;
      case Special::Kind::block:
        return first_block_ + warp.block->rank;
      case Special::Kind::threads:
        return launch_.threads;
      case Special::Kind::blocks:
        return launch_.blocks;
      case Special::Kind::shared_address:
        return warp.block->address_of(special.offset);
    }
    throw std::logic_error("no such special register");
  }

  // The path that is furthest behind goes first, so that paths meet again as soon as they can.
  void take_turn(Warp& warp, int steps) {
    for (std::size_t path = 0; steps > 0 && path < warp.paths.size();) {
      const Instruction& instruction = kernel_.code.at(warp.paths[path].next);
      try {
        if (!perform(instruction, warp, warp.paths[path])) {
          ++path;
          continue;
        }
      } catch (const Fault& fault) {
        throw Fault(
            fmt::format("{}, in {} at {}", fault.what(), name_of(warp), instruction.description));
      }
      ++cluster_.steps;
      --steps;
      path = 0;
      if (warp.paths.size() > 1 || warp.paths[0].lanes == 0) merge_paths(warp);
    }
  }

  static bool perform(const Instruction& instruction, Warp& warp, Path& path) {
    Mask lanes = path.lanes;
    if (instruction.guard) {
      const Mask holds = warp.registers.where(*instruction.guard);
      lanes &= instruction.negated ? ~holds : holds;
    }
    const bool steps = instruction.flow == Instruction::Flow::step;
    if (steps && lanes != 0 && !instruction.step(warp, lanes)) return false;
    ++path.next;
    if (steps || lanes == 0) return true;
    path.lanes &= ~lanes;
    if (instruction.flow == Instruction::Flow::branch) {
      warp.paths.push_back({instruction.target, lanes});
    } else {
      exit(warp, lanes);
    }
    return true;
  }

  static void exit(Warp& warp, Mask lanes) {
    each_lane(lanes, [&](int lane) {
      require(warp.stores[lane].idle(), "a thread exits before its bulk store has read its source");
    });
    warp.alive &= ~lanes;
    if (warp.alive != 0) return;
    require(warp.product_operands.idle(), "a warp exits with a wgmma that it never waited for");
    --warp.block->live_warps;
  }

  static void merge_paths(Warp& warp) {
    std::vector<Path>& paths = warp.paths;
    std::ranges::sort(paths, {}, &Path::next);
    for (std::size_t i = 1; i < paths.size(); ++i) {
      if (paths[i].next == paths[i - 1].next)
        paths[i].lanes |= std::exchange(paths[i - 1].lanes, 0);
    }
    std::erase_if(paths, [](const Path& path) { return path.lanes == 0; });
  }

  void land_a_load() {
    auto& loads = cluster_.loads;
    std::swap(loads[random_() % loads.size()], loads.back());
    loads.back()();
    loads.pop_back();
  }

  std::string name_of(const Warp& warp) const {
    return fmt::format("warp {} of block {}", warp.index, first_block_ + warp.block->rank);
  }

  std::string describe_deadlock() const {
    std::string text = "deadlock";
    std::set<int> named;
    for (const Block& block : cluster_.blocks) {
      for (const Warp& warp : block.warps) {
        for (const Path& path : warp.paths) {
          if (!named.insert(path.next).second) continue;
          text +=
              fmt::format("; {} waits at {}", name_of(warp), kernel_.code[path.next].description);
        }
      }
    }
    return text;
  }

  const Kernel& kernel_;
  const Launch& launch_;
  Cluster& cluster_;
  std::mt19937& random_;
  std::vector<Warp*> warps_;
  unsigned first_block_ = 0;
};

}  // namespace

std::vector<std::byte> pack_arguments(const Kernel& kernel, void* const* arguments) {
  std::vector<std::byte> packed;
  for (const auto& [offset, bytes] : kernel.parameters) {
    packed.resize(offset + bytes);
    std::memcpy(&packed[offset], *arguments++, bytes);
  }
  return packed;
}

std::uint64_t run(const Kernel& kernel, const Launch& launch, std::vector<std::byte> parameters,
                  const Allocations& allocations, std::mt19937& random) {
  Cluster cluster{.parameters = std::move(parameters), .allocations = allocations};
  Scheduler scheduler(kernel, launch, cluster, random);
  std::vector<unsigned> order(launch.blocks / launch.cluster);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, random);
  for (const unsigned index : order) scheduler.run_cluster(index);
  return cluster.steps;
}

}  // namespace sdpa::ptx
