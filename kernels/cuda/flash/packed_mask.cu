#include "kernels/cuda/common/launch.h"
#include "kernels/cuda/common/scores.cuh"
#include "kernels/cuda/flash/packed_mask.h"

namespace sdpa::kernels::cuda::hopper {
namespace {

// One block for each patch. Rows and keys past the end repeat the last one.
template <class T>
__global__ void __launch_bounds__(kGroupThreads)
    pack_patches(const Tensor mask, const PackedMask packed, int seq_kv) {
  const std::int64_t patch = blockIdx.x;
  const int line = static_cast<int>(blockIdx.x) / packed.columns;
  const int key = static_cast<int>(blockIdx.x) % packed.columns * PackedMask::kKeys;
  const int plane = line / packed.rows;
  std::int64_t rows[2];
  for (int half = 0; half < 2; ++half) {
    const int row = line % packed.rows * kGroupRows + warp_index() * kWarpRows + row_of(half);
    rows[half] = mask.offset(plane / packed.heads, plane % packed.heads,
                             min(row, static_cast<int>(mask.shape[2]) - 1));
  }
  float bias[PackedMask::kElements] = {};
  add_mask<T>(bias, mask, rows, key, seq_kv);

  std::uint32_t shown = 0;
  bool changes = false;
#pragma unroll
  for (int i = 0; i < PackedMask::kElements; ++i) {
    shown |= static_cast<std::uint32_t>(bias[i] != -kInfinity) << i;
    changes |= bias[i] != 0;
  }
  if (packed.bits != nullptr) {
    packed.bits[patch * kGroupThreads + threadIdx.x] = shown;
  } else {
    std::uint32_t words[PackedMask::kElements / 2];
    pack_fragment<T>(words, bias);
#pragma unroll
    for (int run = 0; run < PackedMask::kRuns; ++run) {
      const std::uint32_t* from = words + 4 * run;
      packed.biases[(patch * PackedMask::kRuns + run) * kGroupThreads + threadIdx.x] = {
          from[0], from[1], from[2], from[3]};
    }
  }
  const std::uint32_t flags = (__any_sync(kWholeWarp, shown != 0) ? PackedMask::kShowsKey : 0) |
                              (__any_sync(kWholeWarp, changes) ? PackedMask::kChangesScore : 0);
  if (lane_index() == 0) {
    reinterpret_cast<std::uint8_t*>(packed.flags + patch)[warp_index()] =
        static_cast<std::uint8_t>(flags);
  }
}

}  // namespace

MaskPacker::MaskPacker(const Tensor& mask, int keys) : mask_(mask), keys_(keys) {
  if (!mask) return;
  packed_ = packed_shape(mask, keys);
  flags_ = DeviceBuffer(packed_.patches() * sizeof(std::uint32_t));
  packed_.flags = flags_.as<std::uint32_t>();
  const std::size_t threads = packed_.patches() * kGroupThreads;
  if (mask.dtype == DType::boolean) {
    patches_ = DeviceBuffer(threads * sizeof(std::uint32_t));
    packed_.bits = patches_.as<std::uint32_t>();
  } else {
    patches_ = DeviceBuffer(threads * PackedMask::kRuns * sizeof(uint4));
    packed_.biases = patches_.as<uint4>();
  }
}

void MaskPacker::pack(cudaStream_t stream) const {
  if (!mask_) return;
  const DType biases =
      mask_.dtype == DType::boolean ? DType::bf16 : mask_.dtype;  // bools have none
  launch(with_half_type(biases, []<class T>(T) { return pack_patches<T>; }),
         {packed_.patches(), kGroupThreads}, stream, mask_, packed_, keys_);
}

}  // namespace sdpa::kernels::cuda::hopper
