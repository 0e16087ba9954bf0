// The wrappers of kernels/cuda/common/ptx that need sm_80.
#include "kernels/cuda/common/ptx/async_copy.cuh"
#include "kernels/cuda/common/ptx/mma.cuh"
#include "tests/probes/probe.cuh"

namespace sdpa::probes {
namespace {

// Each lane copies its neighbour's four floats, but lanes 16 and on get zeros.
__global__ void copy_chunks(float* data) {
  const std::uint32_t own = shared_base() + 16 * lane_index();
  copy_async(own, data + 4 * (lane_index() ^ 1), lane_index() < 16);
  commit_copies();
  commit_copies();
  await_copies<1>();
  __syncwarp();
  reinterpret_cast<float4*>(data)[lane_index()] = shared_at<float4>(own);
}

// Element e of the row that lane l names is 8 l + e. Each lane writes the eight that it gets.
template <bool Transposed>
__global__ void load_rows(float* data) {
  const std::uint32_t row = shared_base() + 16 * (31 - lane_index());
  for (int e = 0; e < 8; ++e) shared_at<std::uint16_t>(row + 2 * e) = 8 * lane_index() + e;
  __syncwarp();
  std::uint32_t words[4];
  Transposed ? load_matrices_transposed(words, row) : load_matrices(words, row);
  for (int e = 0; e < 8; ++e) data[8 * lane_index() + e] = words[e / 2] >> 16 * (e % 2) & 0xffff;
}

template <bool Transposed>
double loaded(int index) {
  const int lane = index / 8;
  const int matrix = index % 8 / 2;
  const int along = lane % 4 * 2 + index % 2;
  return 64 * matrix + (Transposed ? 8 * along + lane / 4 : 8 * (lane / 4) + along);
}

template <class T>
SDPA_DEVICE std::uint32_t word_of(int row, int word) {
  if constexpr (std::is_same_v<T, float>) {
    return bits_as<std::uint32_t>(entry(row, word));
  } else {
    return pack<T>(entry(row, 2 * word), entry(row, 2 * word + 1));
  }
}

// Adds the product to data, which is [16, 8].
template <class T>
__global__ void multiply(float* data) {
  const int g = lane_index() / 4;
  const int t = lane_index() % 4;
  const auto place = [&](int i) { return 8 * (g + 8 * (i / 2)) + 2 * t + i % 2; };
  std::uint32_t a[4];
  float d[4];
  for (int i = 0; i < 4; ++i) {
    a[i] = word_of<T>(g + 8 * (i % 2), t + 4 * (i / 2));
    d[i] = data[place(i)];
  }
  const std::uint32_t b[] = {word_of<T>(64 + g, t), word_of<T>(64 + g, t + 4)};
  mma<T>(d, a, b);
  for (int i = 0; i < 4; ++i) data[place(i)] = d[i];
}

template <class T>
Probe product_probe(const char* name) {
  return {name, running(multiply<T>, kOneWarp, 128),
          [](int i) { return i + product_entry(i / 8, i % 8, 0, 32 / sizeof(T)); }};
}

}  // namespace

Probes ampere_probes() {
  return {
      {"cp.async", running(copy_chunks, kOneWarp, 128), [](int i) { return i < 64 ? i ^ 4 : 0; }},
      {"ldmatrix", running(load_rows<false>, kOneWarp, 256), loaded<false>},
      {"ldmatrix.trans", running(load_rows<true>, kOneWarp, 256), loaded<true>},
      product_probe<Half>("mma.f16"),
      product_probe<Bfloat>("mma.bf16"),
      product_probe<float>("mma.tf32")};
}

}  // namespace sdpa::probes
