// The wrappers of kernels/cuda/flash/ptx/barriers.cuh.
#include "kernels/cuda/flash/ptx/barriers.cuh"
#include "tests/probes/probe.cuh"

namespace sdpa::probes {
namespace {

using namespace hopper;

constexpr Grid kTwoWarps{.threads = 64, .shared_bytes = 1024};

SDPA_DEVICE float& slot(int index) { return shared_at<float>(shared_base() + 8 + 4 * index); }

// In these two, the first warp hands its data to the second, which adds them to its own.
__global__ void hand_over_by_mbarrier(float* data) {
  if (thread_index() == 0) init_barrier(shared_base(), kWarpSize);
  __syncthreads();
  if (warp_index() == 0) {
    await(shared_base(), 1);  // which has ended on a new barrier
    slot(lane_index()) = data[lane_index()];
    __syncwarp();
    arrive(shared_base());
  } else {
    await(shared_base(), 0);
    data[thread_index()] += slot(lane_index());
  }
}

__global__ void hand_over_by_name(float* data) {
  if (warp_index() == 0) {
    slot(lane_index()) = data[lane_index()];
    arrive_named(3, 2 * kWarpSize);
  } else {
    sync_named(3, 2 * kWarpSize);
    data[thread_index()] += slot(lane_index());
  }
}

// Each block of a pair ends the other's phase, and then negates its own element.
__global__ void arrive_in_other_block(float* data) {
  const int rank = static_cast<int>(blockIdx.x);
  if (thread_index() == 0) init_barrier(shared_base(), 1);
  publish_barriers();
  sync_cluster();
  if (thread_index() == 0) {
    arrive_in(1 - rank, shared_base());
    await(shared_base(), 0);
    data[rank] = -1 - data[rank];
  }
  __syncwarp();
  sync_cluster();
}

// How many lanes are elected the first time, and how many both times.
__global__ void elect_twice(float* data) {
  const unsigned first = __ballot_sync(kWholeWarp, elect_one());
  const unsigned second = __ballot_sync(kWholeWarp, elect_one());
  if (lane_index() < 2) data[lane_index()] = __popc(lane_index() == 0 ? first : first & second);
}

// The threads start with 168 registers each.
__global__ void __launch_bounds__(384, 1) trade_registers(float* data) {
  if (uniform(warp_index()) < 4) {
    shrink_registers<40>();
    data[thread_index()] += 1;
  } else {
    grow_registers<232>();
    data[thread_index()] += 2;
  }
}

double handed_over(int i) { return i < kWarpSize ? i : 2 * i - kWarpSize; }

}  // namespace

Probes barrier_probes() {
  return {{"mbarrier", running(hand_over_by_mbarrier, kTwoWarps, 64), handed_over},
          {"bar.arrive", running(hand_over_by_name, kTwoWarps, 64), handed_over},
          {"mbarrier.cluster", running(arrive_in_other_block, {2, kWarpSize, 16, 2}, 2),
           [](int i) { return -1 - i; }},
          {"elect.sync", running(elect_twice, {}, 2), [](int) { return 1; }},
          {"setmaxnreg", running(trade_registers, {.threads = 384}, 384),
           [](int i) { return i + (i < 128 ? 1 : 2); }}};
}

}  // namespace sdpa::probes
