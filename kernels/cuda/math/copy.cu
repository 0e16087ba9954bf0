// A warp copies a row, so that the divisions that find it are paid once for many elements.
#include "kernels/cuda/common/codes.cuh"
#include "kernels/cuda/common/fragment.cuh"
#include "kernels/cuda/common/launch.h"
#include "kernels/cuda/common/typed.cuh"
#include "kernels/cuda/math/copy.h"

namespace sdpa::kernels::cuda::math {
namespace {

constexpr int kWarps = 4;

SDPA_HOST_DEVICE std::int64_t row_count(const Problem& p, const Slab& slab, const Copy& job) {
  return job.rows == Copy::keys ? std::int64_t{slab.units} * p.seq_kv : slab.all_rows();
}

SDPA_DEVICE std::int64_t offset_of(const Problem& p, const Slab& slab, const Copy& job,
                                   const Tensor& tensor, std::int64_t index) {
  if (job.rows == Copy::queries) {
    const Query query = query_of(p, slab, index);
    return tensor.offset(query.b, query.head, query.row);
  }
  const std::int64_t unit = slab.first_unit + index / p.seq_kv;
  return p.key_offset(tensor, static_cast<int>(unit / p.kv_heads),
                      static_cast<int>(unit % p.kv_heads), static_cast<int>(index % p.seq_kv));
}

__global__ void copy_kernel(const __grid_constant__ Problem p, const Slab slab, const Copy job) {
  const std::int64_t index = std::int64_t{blockIdx.x} * kWarps + warp_index();
  if (index >= row_count(p, slab, job)) return;
  const std::int64_t offset = offset_of(p, slab, job, job.tensor, index);
  const Elements packed{job.matrices.data, job.matrices.dtype, index * job.matrices.row_stride};
  if (job.scales) {
    const auto* codes = static_cast<const std::uint8_t*>(job.tensor.data) + offset;
    const float* scales =
        static_cast<const float*>(job.scales.data) + offset_of(p, slab, job, job.scales, index);
    for (int i = lane_index(); i < values_in_row(job.tensor); i += kWarpSize) {
      const float scale = scales[job.scales.shape[3] > 1 ? i / kScaleBlock : 0];
      packed.store(i, code_at(job.tensor.dtype, codes, i) * scale);
    }
    return;
  }
  const Elements scattered{job.tensor.data, job.tensor.dtype, offset};
  const Elements from = job.direction == Copy::gather ? scattered : packed;
  const Elements to = job.direction == Copy::gather ? packed : scattered;
  const float factor = job.factors != nullptr ? job.factors[index] : 1.0F;
  for (int i = lane_index(); i < job.tensor.shape[3]; i += kWarpSize) {
    to.store(i, factor * from.load(i));
  }
}

}  // namespace

void copy(const Problem& p, const Slab& slab, const Copy& job, cudaStream_t stream) {
  const Grid grid{ceil_div(row_count(p, slab, job), kWarps), kWarps * kWarpSize};
  launch(copy_kernel, grid, stream, p, slab, job);
}

}  // namespace sdpa::kernels::cuda::math
