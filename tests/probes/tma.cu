// The wrappers of kernels/cuda/flash/ptx/tma.cuh.
#include <numeric>

#include "kernels/cuda/flash/pipeline.cuh"
#include "tests/probes/swizzle.cuh"

namespace sdpa::probes {
namespace {

using namespace hopper;

// The tensor is [2, 3, kRows, kColumns], and the box hangs over its last rows and columns.
constexpr int kRows = 20, kColumns = 40, kElements = 2 * 3 * kRows * kColumns;
constexpr int kBoxRows = 16, kBoxElements = kBoxRows * kBoxColumns, kBoxBytes = 2 * kBoxElements;
constexpr int kFirstRow = 9, kFirstElement = ((1 * 3 + 2) * kRows + kFirstRow) * kColumns;

SDPA_DEVICE Corner corner() { return {0, kFirstRow, 2, 1}; }

// Element i is i + 1.
struct CountedTensor {
  CountedTensor() {
    std::vector<std::uint16_t> values(kElements);
    std::iota(values.begin(), values.end(), 1);
    memory = DeviceBuffer(values);
    const Tensor tensor{memory.as(),
                        DType::fp16,
                        {2, 3, kRows, kColumns},
                        {3 * kRows * kColumns, kRows * kColumns, kColumns, 1}};
    encode_tensor_map(map, tensor, kBoxRows);
  }

  CUtensorMap map;
  DeviceBuffer memory;
};

SDPA_DEVICE std::uint16_t& box_element(int index) {
  return swizzled_element<std::uint16_t>(aligned_shared_base(), kBoxRows, index / kBoxColumns,
                                         index % kBoxColumns);
}

SDPA_DEVICE std::uint32_t barrier_expecting(int bytes) {
  const std::uint32_t barrier = aligned_shared_base() + kBoxBytes;
  if (lane_index() == 0) {
    init_barrier(barrier, 1);
    publish_barriers();
    arrive_expecting(barrier, bytes);
  }
  __syncwarp();
  return barrier;
}

enum class Load { plain, prefetched, multicast };

// Each block writes the box that it got.
template <Load How>
__global__ void load_one_box(float* data, const __grid_constant__ CUtensorMap map) {
  const std::uint32_t barrier = barrier_expecting(kBoxBytes);
  if (How == Load::multicast) sync_cluster();
  if (lane_index() == 0 && blockIdx.x == 0) {
    if (How == Load::prefetched) {
      prefetch_map(map);
      prefetch_box(map, corner());
    }
    How == Load::multicast ? multicast_box(aligned_shared_base(), map, corner(), barrier, 3)
                           : load_box(aligned_shared_base(), map, corner(), barrier);
  }
  await(barrier, 0);
  for (int i = lane_index(); i < kBoxElements; i += kWarpSize) {
    data[blockIdx.x * kBoxElements + i] = box_element(i);
  }
  __syncwarp();
  if (How == Load::multicast) sync_cluster();
}

template <Load How>
Probe load_probe(const char* name) {
  const auto run = [] {
    constexpr int kBlocks = How == Load::multicast ? 2 : 1;
    const CountedTensor tensor;
    return output_of(load_one_box<How>, {kBlocks, kWarpSize, kOneWarp.shared_bytes, kBlocks},
                     kBlocks * kBoxElements, tensor.map);
  };
  return {name, run, [](int i) {
            const int row = i % kBoxElements / kBoxColumns;
            const int column = i % kBoxColumns;
            const bool inside = kFirstRow + row < kRows && column < kColumns;
            return inside ? 1 + kFirstElement + row * kColumns + column : 0;
          }};
}

constexpr int kStored = 10000;  // plus the element's index in the box

__global__ void store_one_box(const __grid_constant__ CUtensorMap map) {
  for (int i = lane_index(); i < kBoxElements; i += kWarpSize) box_element(i) = kStored + i;
  publish_shared();
  __syncwarp();
  if (lane_index() != 0) return;
  store_box(map, corner(), aligned_shared_base());
  commit_stores();
  await_store_sources();
}

std::vector<float> tensor_after_store() {
  const CountedTensor tensor;
  launch(store_one_box, kOneWarp, nullptr, tensor.map);
  const auto values = read_back<std::uint16_t>(tensor.memory, kElements);
  return {values.begin(), values.end()};
}

double stored(int index) {
  const int in_box = index - kFirstElement;
  return in_box < 0 ? index + 1 : kStored + in_box / kColumns * kBoxColumns + in_box % kColumns;
}

// Replaces the first 32 floats by the next 32.
__global__ void load_some_bytes(float* data) {
  const std::uint32_t barrier = barrier_expecting(128);
  if (lane_index() == 0) load_bytes(aligned_shared_base(), data + kWarpSize, 128, barrier);
  await(barrier, 0);
  data[lane_index()] = shared_at<float>(aligned_shared_base() + 4 * lane_index());
}

__global__ void add_some_floats(float* data) {
  shared_at<float>(shared_base() + 4 * lane_index()) = static_cast<float>(100 * lane_index());
  publish_shared();
  __syncwarp();
  if (lane_index() != 0) return;
  add_floats(data, shared_base(), 128);
  commit_stores();
  await_store_sources();
}

// Each lane's element e is 8 lane + e, and it writes out the row that it names.
__global__ void store_rows(float* data) {
  const std::uint32_t row = shared_base() + 16 * (31 - lane_index());
  std::uint32_t words[4];
  for (int i = 0; i < 4; ++i) words[i] = (8 * lane_index() + 2 * i) * 0x10001 + 0x10000;
  store_matrices(row, words);
  __syncwarp();
  for (int e = 0; e < 8; ++e) data[8 * lane_index() + e] = shared_at<std::uint16_t>(row + 2 * e);
}

double stored_in_row(int index) {
  const int lane = index / 8 % 8 * 4 + index % 8 / 2;
  const int matrix = index / 64;
  return 8 * lane + 2 * matrix + index % 2;
}

}  // namespace

Probes tma_probes() {
  return {{"stmatrix", running(store_rows, kOneWarp, 256), stored_in_row},
          {"cp.async.bulk", running(load_some_bytes, kOneWarp, 64),
           [](int i) { return kWarpSize + i % kWarpSize; }},
          {"cp.reduce.async.bulk", running(add_some_floats, kOneWarp, 32),
           [](int i) { return 101 * i; }},
          load_probe<Load::plain>("cp.async.bulk.tensor.load"),
          load_probe<Load::prefetched>("cp.async.bulk.prefetch"),
          load_probe<Load::multicast>("cp.async.bulk.tensor.multicast"),
          {"cp.async.bulk.tensor.store", tensor_after_store, stored}};
}

}  // namespace sdpa::probes
