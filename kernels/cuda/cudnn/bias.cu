// A block writes one run of keys of one row.
#include "kernels/cuda/common/launch.h"
#include "kernels/cuda/common/typed.cuh"
#include "kernels/cuda/cudnn/bias.h"

namespace sdpa::kernels::cuda::cudnn {
namespace {

// The bias is fp32, or has the type of Q or of an additive mask. Beside fp8 there is none.
static_assert(Elements::kDTypes.includes(kDTypes.without(DType::e4m3)) &&
              kReadableMasks.includes(kMaskDTypes));
static_assert(Elements::kDTypes.includes(kMaskDTypes.without(DType::boolean)));

constexpr int kThreads = 128;
constexpr int kRun = 8 * kThreads;

__global__ void bias_kernel(const __grid_constant__ Problem p, const Tensor bias, int first_key,
                            bool with_band, bool with_alibi) {
  const auto keys = static_cast<int>(bias.shape[3]);
  unsigned rest = blockIdx.x;
  const auto take = [&rest](std::int64_t extent) {
    const unsigned index = rest % static_cast<unsigned>(extent);
    rest /= static_cast<unsigned>(extent);
    return static_cast<int>(index);
  };
  const int begin = kRun * take(ceil_div(keys, kRun));
  const int row = take(bias.shape[2]);
  const int head = take(bias.shape[1]);
  const int b = take(bias.shape[0]);

  const Band band = p.band(b);
  const KeyRange seen = with_band ? band.keys(row) : KeyRange{0, p.seq_kv};
  const float slope = with_alibi ? slope_of(p, head) : 0.0F;
  const Elements written{bias.data, bias.dtype, bias.offset(b, head, row)};
  for (int i = begin + static_cast<int>(threadIdx.x); i < min(begin + kRun, keys); i += kThreads) {
    const int key = first_key + i;
    const bool hidden = key >= band.prefix_end() && (key < seen.begin || key >= seen.end);
    const float alibi = fmaf(-slope, fabsf(static_cast<float>(band.diagonal(row) - key)), 0.0F);
    written.store(
        i, hidden ? -kInfinity : under_mask(alibi, p.mask, p.mask.offset(b, head, row), key));
  }
}

}  // namespace

void write_bias(const Problem& p, const Form& form, cudaStream_t stream) {
  const Tensor& bias = form.problem.mask;
  const std::int64_t rows = bias.shape[0] * bias.shape[1] * bias.shape[2];
  launch(bias_kernel, {rows * ceil_div(bias.shape[3], kRun), kThreads}, stream, p, bias,
         form.first_key, form.band_in_bias, form.alibi_in_bias);
}

}  // namespace sdpa::kernels::cuda::cudnn
