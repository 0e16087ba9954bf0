// What the probes' kernels share.
#pragma once

#include "kernels/cuda/common/fragment.cuh"
#include "kernels/cuda/common/launch.h"
#include "kernels/cuda/common/ptx/shared.cuh"
#include "tests/probes/probe.h"

namespace sdpa::probes {

using namespace kernels;
using namespace kernels::cuda;

inline constexpr Grid kOneWarp{.shared_bytes = 4096};

SDPA_DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }

// Small whole numbers, so that every type holds them and their sums of products are exact.
SDPA_HOST_DEVICE constexpr float entry(int row, int column) {
  return static_cast<float>((row * row + 7 * column + row * column) % 13 - 6);
}

// Element (row, column) of a product whose factors' rows are entry(row) and entry(64 + column).
inline double product_entry(int row, int column, int first_term, int terms) {
  double sum = 0;
  for (int k = first_term; k < first_term + terms; ++k)
    sum += entry(row, k) * entry(64 + column, k);
  return sum;
}

template <class T>
std::vector<T> read_back(const DeviceBuffer& buffer, int count) {
  std::vector<T> values(count);
  check(cudaDeviceSynchronize(), "the kernel");
  check(cudaMemcpy(values.data(), buffer.as(), count * sizeof(T), cudaMemcpyDeviceToHost), "copy");
  return values;
}

// The `count` floats that the kernel's first argument points to. They start as 0, 1, 2 and so on,
// and the kernel may read them.
template <class... Parameters, class... Arguments>
std::vector<float> output_of(void (*kernel)(float*, Parameters...), const Grid& grid, int count,
                             const Arguments&... arguments) {
  std::vector<float> values(count);
  for (int i = 0; i < count; ++i) values[i] = static_cast<float>(i);
  const DeviceBuffer buffer(values);
  launch(kernel, grid, nullptr, buffer.as<float>(), arguments...);
  return read_back<float>(buffer, count);
}

inline auto running(void (*kernel)(float*), const Grid& grid, int count) {
  return [=] { return output_of(kernel, grid, count); };
}

}  // namespace sdpa::probes
