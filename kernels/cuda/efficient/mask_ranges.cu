// Finds where each row of a mask starts and stops showing keys, so that the forward kernel need not
// load the rest. A warp scans a row from both ends, and so reads little of a dense mask.
#include "kernels/cuda/common/launch.h"
#include "kernels/cuda/common/scores.cuh"
#include "kernels/cuda/efficient/forward.h"

namespace sdpa::kernels::cuda::efficient {
namespace {

constexpr int kWarps = 4;
constexpr int kLoads = 16;  // in flight for each lane

// How many hidden keys come before the first visible one, going by `stride` over `count`.
template <class M>
SDPA_DEVICE int count_hidden(const M* from, std::int64_t stride, int count) {
  for (int first = 0; first < count; first += kLoads * kWarpSize) {
    int found = count;
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const int key = min(first + i * kWarpSize + lane_index(), count - 1);
      if (masked(0.0F, from[key * stride]) != -kInfinity) found = min(found, key);
    }
    found = __reduce_min_sync(kWholeWarp, found);
    if (found < count) return found;
  }
  return count;
}

// Looks only from the first key that the rules leave a row to the last. A row with no visible key
// gets {seq_kv, 0}, which widens no union.
__global__ void __launch_bounds__(kWarps* kWarpSize)
    scan_mask(const Tensor mask, const KeyRules rules, const Lengths lengths, KeyRange* ranges) {
  const std::int64_t index = std::int64_t{blockIdx.x} * kWarps + warp_index();
  const std::int64_t head = index / mask.shape[2];
  if (head >= mask.shape[0] * mask.shape[1]) return;
  const auto query = static_cast<int>(index % mask.shape[2]);
  const KeyRange keys = rules.hull(lengths, query, query);
  const std::int64_t stride = mask.stride[3];
  with_mask_type(mask.dtype, [&]<class M>(M) {
    const M* row = mask.row<const M>(head / mask.shape[1], head % mask.shape[1], query);
    const int begin =
        keys.begin + count_hidden(row + keys.begin * stride, stride, keys.end - keys.begin);
    const int end =
        keys.end - count_hidden(row + (keys.end - 1) * stride, -stride, keys.end - begin);
    if (lane_index() != 0) return;
    ranges[index] = begin < end ? KeyRange{begin, end} : KeyRange{lengths.seq_kv, 0};
  });
}

}  // namespace

void find_mask_ranges(const Problem& p, KeyRange* ranges, cudaStream_t stream) {
  const Tensor& mask = p.mask;
  const bool one_band_a_row = p.host_lengths == nullptr && mask.shape[2] == p.seq_q;
  const KeyRules rules = one_band_a_row ? KeyRules(p) : KeyRules();
  const std::int64_t rows = mask.shape[0] * mask.shape[1] * mask.shape[2];
  launch(scan_mask, {.blocks = ceil_div(rows, kWarps), .threads = kWarps * kWarpSize}, stream, mask,
         rules, Lengths{p.seq_q, p.seq_kv}, ranges);
}

}  // namespace sdpa::kernels::cuda::efficient
