// The layout that kernels/cuda/flash/tile.cuh describes, element by element.
#pragma once

#include "tests/probes/probe.cuh"

namespace sdpa::probes {

template <class T>
SDPA_DEVICE T& swizzled_element(std::uint32_t tile, int rows, int row, int column) {
  const int chunk = column % 64 / 8 ^ row % 8;
  return shared_at<T>(tile + (column / 64 * rows + row) * 128 + 16 * chunk + column % 8 * 2);
}

}  // namespace sdpa::probes
