// How a block's producer warp and its consumer warpgroups keep in step.
#pragma once

#include "kernels/cuda/common/fragment.cuh"
#include "kernels/cuda/common/ptx/shared.cuh"
#include "kernels/cuda/flash/ptx/barriers.cuh"
#include "kernels/cuda/flash/ptx/tma.cuh"
#include "kernels/cuda/flash/shapes.h"

namespace sdpa::kernels::cuda::hopper {

SDPA_DEVICE std::uint32_t aligned_shared_base() {
  return (shared_base() + kTileAlignment - 1) / kTileAlignment * kTileAlignment;
}

// One side's position in a ring of buffers. Each has two barriers: `full`, at which the producer
// arrives, and `empty`, at which every consumer warp does.
template <int Stages>
struct Ring {
  static constexpr int kBytes = 16 * Stages;

  std::uint32_t barriers;
  int stage = 0;
  int parity = 0;

  SDPA_DEVICE void init(int producers, int consumers) const {
    for (int i = 0; i < Stages; ++i) {
      init_barrier(barriers + 16 * i, producers);
      init_barrier(barriers + 16 * i + 8, consumers);
    }
  }

  SDPA_DEVICE std::uint32_t full() const { return barriers + 16 * stage; }
  SDPA_DEVICE std::uint32_t empty() const { return full() + 8; }
  SDPA_DEVICE void await_full() const { await(full(), parity); }
  SDPA_DEVICE void await_empty() const { await(empty(), parity ^ 1); }

  SDPA_DEVICE void advance() {
    if (++stage == Stages) {
      stage = 0;
      parity ^= 1;
    }
  }

  // A consumer warp hands the buffer back: to its own producer, or to those of a whole cluster.
  // An arrival orders only its own lane's reads, so the lanes meet first.
  SDPA_DEVICE void release() {
    __syncwarp();
    if (lane_index() == 0) arrive(empty());
    advance();
  }
  SDPA_DEVICE void release_to_cluster(int blocks) {
    __syncwarp();
    if (lane_index() < blocks) arrive_in(lane_index(), empty());
    advance();
  }

  // For a buffer that the lanes read themselves. Each arrives, since compute-sanitizer's racecheck
  // does not follow an order that passes through __syncwarp. A cluster's other block gets one more.
  SDPA_DEVICE void release_by_lanes(int blocks = 1) {
    arrive(empty());
    if (blocks > 1) {
      __syncwarp();
      if (lane_index() == 0) arrive_in(~static_cast<int>(blockIdx.x) & 1, empty());
    }
    advance();
  }
};

// Warpgroups take turns to start their products, so that each one's softmax runs while the tensor
// cores work for the others.
template <int Groups>
struct Turns {
  int group;

  SDPA_DEVICE void open() const {
    if (group == Groups - 1) pass();
  }
  SDPA_DEVICE void take() const {
    if constexpr (Groups > 1) sync_named(1 + group, 2 * kGroupThreads);
  }
  SDPA_DEVICE void pass() const {
    if constexpr (Groups > 1) arrive_named(group == Groups - 1 ? 1 : 2 + group, 2 * kGroupThreads);
  }
  SDPA_DEVICE void close() const {
    if (group == 0) take();
  }
};

// A warp fills a buffer of its own with `write`, and one lane then starts `copy` out of it. That
// lane must call await_store_sources before it exits.
template <class Write, class Copy>
SDPA_DEVICE void store_through_shared(const Write& write, const Copy& copy) {
  if (elect_one()) await_store_sources();
  __syncwarp();
  write();
  publish_shared();
  __syncwarp();
  if (elect_one()) {
    copy();
    commit_stores();
  }
  __syncwarp();
}

// Runs `produce` in the block's first warp, and `consume(warp)`, counting from 0, in those of the
// later warpgroups, with the registers that the first warpgroup has given up.
template <int Groups, int ProducerRegisters = 40, class Produce, class Consume>
SDPA_DEVICE void specialize_warps(const Produce& produce, const Consume& consume) {
  constexpr int kAtLaunch = 512 / (Groups + 1) / 8 * 8;
  constexpr int kConsumer = kAtLaunch + (kAtLaunch - ProducerRegisters) / Groups / 8 * 8;
  const int warp = uniform(warp_index());
  if (warp < kGroupWarps) {
    if constexpr (Groups > 1) shrink_registers<ProducerRegisters>();
    if (warp == 0) produce();
  } else {
    if constexpr (Groups > 1) grow_registers<kConsumer>();
    consume(warp - kGroupWarps);
  }
}

}  // namespace sdpa::kernels::cuda::hopper
