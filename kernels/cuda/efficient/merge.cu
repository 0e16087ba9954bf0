#include "kernels/cuda/common/launch.h"
#include "kernels/cuda/efficient/merge.cuh"

namespace sdpa::kernels::cuda::efficient {
namespace {

constexpr int kThreads = 128;

// Each of a tile's blocks merges a share of its elements over all the splits.
template <class T>
__global__ void __launch_bounds__(kThreads) merge(const __grid_constant__ ForwardCall call) {
  const Work work =
      call.schedule.work(static_cast<int>(blockIdx.x), call.geometry.p, call.tiling.rows());
  if (work.splits == 1) return;
  const TileResults results(call, work);
  results.for_own(work.split, work.splits, [&](int row, int column) {
    results.finish<T>(row, column, results.merge_splits<8>(row, column));
  });
}

}  // namespace

void merge_splits(const ForwardCall& call, int blocks, cudaStream_t stream) {
  with_element_type(call.geometry.output_dtype(), [&]<class T>(T) {
    launch(merge<T>, {.blocks = blocks, .threads = kThreads}, stream, call);
  });
}

}  // namespace sdpa::kernels::cuda::efficient
