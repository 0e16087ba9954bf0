// Barriers of a block and of a cluster, mbarriers, fences, and the block's pool of registers.
#include <algorithm>

#include "tests/ptx/instructions/together.h"

namespace sdpa::ptx {
namespace {

// Without a count, a barrier is for all warps that have not exited.
template <bool Waits>
Step decode_block_barrier(Decoder& d) {
  const auto count = d.operands() > 1 ? std::optional(d.exact<int>(1)) : std::nullopt;
  return in_whole_warp([id = d.exact<U32>(0), count](Warp& warp) {
    Block& block = *warp.block;
    require(uniform<U32>(warp, id) < block.barriers.size(), "a block has 16 barriers");
    Barrier& barrier = block.barriers[uniform<U32>(warp, id)];
    const int threads = count ? uniform<int>(warp, *count) : kLanes * block.live_warps;
    require(threads > 0 && threads % kLanes == 0, "a barrier counts whole warps");
    if (warp.awaited_generation < 0) {
      warp.awaited_generation = barrier.generation;
      barrier.arrived += kLanes;
      ++block.cluster->steps;  // this is progress, though the warp may wait
    }
    if (barrier.generation == warp.awaited_generation && barrier.arrived >= threads) {
      barrier = {.generation = barrier.generation + 1};
    }
    if (Waits && barrier.generation == warp.awaited_generation) return false;
    warp.awaited_generation = -1;
    return true;
  });
}

Step decode_cluster_arrival(Decoder& /*d*/) {
  return in_whole_warp([](Warp& warp) { ++warp.cluster_arrivals; });
}

Step decode_cluster_wait(Decoder& /*d*/) {
  return in_whole_warp([](Warp& warp) {
    const auto is_behind = [&](const Warp& other) {
      return other.alive != 0 && other.cluster_arrivals < warp.cluster_arrivals;
    };
    return std::ranges::none_of(warp.block->cluster->blocks, [&](const Block& block) {
      return std::ranges::any_of(block.warps, is_behind);
    });
  });
}

Step decode_mbarrier_init(Decoder& d) {
  return [address = d.address(0), count = d.exact<int>(1)](Warp& warp, Mask lanes) {
    const Lanes<U64> at = address.in(warp);
    const Lanes<int> counts = warp.registers.read<int>(count);
    each_lane(lanes, [&](int l) {
      require(counts[l] > 0 && counts[l] < 1 << 20, "an mbarrier's count is out of range");
      std::fill_n(warp.block->shared_at(at[l], 8, 8), 8, kPoison);
      warp.block->mbarriers[at[l]] = {.count = counts[l], .pending = counts[l]};
    });
    return true;
  };
}

Step decode_mbarrier_arrival(Decoder& d) {
  const auto bytes = d.take("expect_tx") ? std::optional(d.exact<int>(2)) : std::nullopt;
  const bool anywhere = d.take("shared::cluster");
  if (!anywhere) d.expect("shared::cta");
  d.expect("b64");
  if (d.name(0) != "_" || d.operands() != (bytes ? 3 : 2)) Decoder::refuse();
  return [=, address = d.address(1)](Warp& warp, Mask lanes) {
    const Lanes<U64> at = address.in(warp);
    const Lanes<int> expected = bytes ? warp.registers.read<int>(*bytes) : Lanes<int>{};
    each_lane(lanes, [&](int l) {
      Block& block = anywhere ? warp.block->cluster->block_of(at[l]) : *warp.block;
      block.mbarrier_at(at[l]).change(1, expected[l]);
    });
    return true;
  };
}

// It never gives up, so that a phase which does not end is a deadlock and not a spin.
Step decode_mbarrier_wait(Decoder& d) {
  return [ended = d.exact<Predicate>(0), address = d.address(1), parity = d.exact<int>(2)](
             Warp& warp, Mask lanes) {
    const Lanes<U64> at = address.in(warp);
    const Lanes<int> parities = warp.registers.read<int>(parity);
    Lanes<Predicate> has_ended{};
    for (Mask rest = lanes; rest != 0; rest &= rest - 1) {
      const int l = std::countr_zero(rest);
      require(parities[l] == 0 || parities[l] == 1, "a parity is 0 or 1");
      if (warp.block->mbarrier_at(at[l]).phase == parities[l]) return false;
      has_ended[l] = 1;
    }
    warp.registers.write(ended, has_ended, lanes);
    return true;
  };
}

Step decode_proxy_fence(Decoder& /*d*/) {
  return [](Warp& warp, Mask /*lanes*/) {
    const Mask others = ~(Mask{1} << warp.index);
    for (Mask& writers : warp.block->unfenced) writers &= others;
    return true;
  };
}

template <bool Grows>
Step decode_setmaxnreg(Decoder& d) {
  const int count = d.constant(0);
  return in_whole_warp([count](Warp& warp) {
    const int change = count - warp.register_limit;
    require(Grows ? change >= 0 : change <= 0, "setmaxnreg goes the wrong way");
    if (change > warp.block->spare_registers) return false;
    warp.block->spare_registers -= change;
    warp.register_limit = count;
    return true;
  });
}

Step decode_nothing(Decoder& /*d*/) {
  return [](Warp& /*warp*/, Mask /*lanes*/) { return true; };
}

}  // namespace

Decoders barrier_instructions() {
  return {{"bar.sync", decode_block_barrier<true>},
          {"bar.arrive", decode_block_barrier<false>},
          {"barrier.cluster.arrive", decode_cluster_arrival},
          {"barrier.cluster.wait", decode_cluster_wait},
          {"mbarrier.init.shared::cta.b64", decode_mbarrier_init},
          {"mbarrier.arrive", decode_mbarrier_arrival},
          {"mbarrier.try_wait.parity.shared::cta.b64", decode_mbarrier_wait},
          {"fence.mbarrier_init.release.cluster", decode_nothing},
          {"fence.proxy.async.shared::cta", decode_proxy_fence},
          {"setmaxnreg.inc.sync.aligned.u32", decode_setmaxnreg<true>},
          {"setmaxnreg.dec.sync.aligned.u32", decode_setmaxnreg<false>}};
}

}  // namespace sdpa::ptx
