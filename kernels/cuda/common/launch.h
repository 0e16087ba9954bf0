// Launches a kernel, alone or in clusters, and checks that the launch was taken.
#pragma once

#include <cstdint>
#include <limits>

#include "kernels/cuda/common/runtime.h"

namespace sdpa::kernels::cuda {

inline constexpr std::int64_t kMaxBlocks = std::numeric_limits<std::int32_t>::max();

inline int checked_blocks(std::int64_t blocks) {
  if (blocks > kMaxBlocks) throw Refusal("the case needs more than 2^31 blocks");
  return static_cast<int>(blocks);
}

// Grids have one axis, since the other two stop at 65,535.
struct Grid {
  std::int64_t blocks = 1;
  int threads = 32;
  int shared_bytes = 0;  // over 48 KB needs allow_shared_memory
  int cluster = 1;       // blocks in a cluster; over 1 needs sm_90
};

// Lets a kernel have up to `bytes` of dynamic shared memory. Call it while preparing.
template <class... Parameters>
void allow_shared_memory(void (*kernel)(Parameters...), int bytes) {
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
        "allowing a kernel its shared memory");
}

template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), const Grid& grid, cudaStream_t stream,
            const Arguments&... arguments) {
  if (grid.blocks == 0) return;
  cudaLaunchAttribute cluster{};
  cluster.id = cudaLaunchAttributeClusterDimension;
  cluster.val.clusterDim = {static_cast<unsigned>(grid.cluster), 1, 1};
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(checked_blocks(grid.blocks));
  config.blockDim = dim3(grid.threads);
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = stream;
  config.attrs = &cluster;
  config.numAttrs = grid.cluster > 1 ? 1 : 0;
  check(cudaLaunchKernelEx(&config, kernel, arguments...), "launching a kernel");
}

}  // namespace sdpa::kernels::cuda
