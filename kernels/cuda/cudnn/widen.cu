// A thread turns 8 codes into 16 bytes of bf16.
#include "kernels/cuda/common/codes.cuh"
#include "kernels/cuda/common/launch.h"
#include "kernels/cuda/cudnn/widen.h"

namespace sdpa::kernels::cuda::cudnn {
namespace {

constexpr int kCodesAtOnce = 8;
constexpr int kWideningThreads = 256;

// `codes` are dense, and `blocks_per_head` blocks take each head's.
__global__ void widen_kernel(const uint2* codes, const float* scale, const Tensor out,
                             unsigned blocks_per_head) {
  const auto per_row = static_cast<unsigned>(out.shape[3] / kCodesAtOnce);
  const auto heads = static_cast<unsigned>(out.shape[1]);
  const unsigned head = blockIdx.x / blocks_per_head;
  const unsigned index = blockIdx.x % blocks_per_head * kWideningThreads + threadIdx.x;
  const std::int64_t per_head = out.shape[2] * per_row;
  if (index >= per_head) return;
  const uint2 own = codes[head * per_head + index];
  const auto pair = [factor = *scale](unsigned two) {
    return pack<Bfloat>(factor * from_e4m3(two & 0xff), factor * from_e4m3(two >> 8 & 0xff));
  };
  Bfloat* row = out.row<Bfloat>(head / heads, head % heads, index / per_row);
  reinterpret_cast<uint4*>(row)[index % per_row] = {pair(own.x), pair(own.x >> 16), pair(own.y),
                                                    pair(own.y >> 16)};
}

}  // namespace

void widen_output(const Problem& p, const Form& form, cudaStream_t stream) {
  const auto blocks_per_head = static_cast<unsigned>(
      ceil_div(std::int64_t{p.seq_q} * p.head_dim_v, kCodesAtOnce * kWideningThreads));
  launch(widen_kernel, {std::int64_t{p.batch} * p.heads * blocks_per_head, kWideningThreads},
         stream, static_cast<const uint2*>(form.problem.out.data),
         static_cast<const float*>(p.v_scale.data), p.out, blocks_per_head);
}

}  // namespace sdpa::kernels::cuda::cudnn
