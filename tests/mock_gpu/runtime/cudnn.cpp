// The `math` plan in cuDNN's place. It tests how a case is restated for cuDNN, and not cuDNN.
#include "bench/tensor/codes.h"
#include "kernels/cuda/common/runtime.h"
#include "kernels/cuda/cudnn/form.h"
#include "kernels/cuda/cudnn/library.h"
#include "kernels/cuda/math/plan.h"

namespace sdpa::kernels::cuda::cudnn {
namespace {

// `math` gives the dense output in fp32, and the host rounds it to e4m3.
class NarrowingPlan : public Plan {
 public:
  explicit NarrowingPlan(Problem p)
      : codes_(p.out.data),
        values_(p.batch * p.out.stride[0]),
        wide_(DeviceBuffer::zeroed(values_.size() * sizeof(float))) {
    p.out.data = wide_.as();
    p.out.dtype = DType::fp32;
    plan_ = math::make_plan(p);
  }

  void forward(const SdpaCall& call) override {
    plan_->forward(call);
    check(cudaDeviceSynchronize(), "math");
    check(cudaMemcpy(values_.data(), wide_.as(), values_.size() * sizeof(float),
                     cudaMemcpyDeviceToHost),
          "reading the output");
    std::vector<std::uint8_t> codes(values_.size());
    std::ranges::transform(values_, codes.begin(), E4m3::round);
    check(cudaMemcpy(codes_, codes.data(), codes.size(), cudaMemcpyHostToDevice), "writing codes");
  }

 private:
  void* codes_;
  std::vector<float> values_;
  DeviceBuffer wide_;
  std::unique_ptr<Plan> plan_;
};

}  // namespace

void open_library() {}

// As cuDNN would, it knows the band only by diagonal_band.
std::unique_ptr<Plan> library_plan(const Problem& problem) {
  Problem p = problem;
  const DiagonalBand band = diagonal_band(p);
  const bool causal = band.right == 0;
  if (p.mask.dtype == DType::boolean || p.chunk != 0 || p.prefix != 0 ||
      (band.bottom_right && (p.mask || p.dropout != 0 || p.alibi_slopes)) ||
      (p.alibi_slopes && !causal) || (p.pass != SDPA_PASS_FORWARD && !p.lse) ||
      (p.q_scale && p.mask)) {
    throw std::logic_error("cuDNN would refuse this form");
  }
  p.causal = SDPA_CAUSAL_NONE;
  p.window = static_cast<int>(band.left.value_or(0));
  p.window_left = p.window - 1;
  p.window_right = static_cast<int>(band.right.value_or(-1));
  if (band && !band.bottom_right && (p.seq_q != p.seq_kv || p.lengths)) {
    if (!causal) throw std::logic_error("`math` has no top-left window without causality");
    p.causal = SDPA_CAUSAL_TOP_LEFT;
  }
  // It also reads one number of each scale.
  for (Tensor* scale : {&p.q_scale, &p.k_scale, &p.v_scale}) *scale = {scale->data, scale->dtype};
  if (p.out.dtype == DType::e4m3) return std::make_unique<NarrowingPlan>(p);
  return math::make_plan(p);
}

}  // namespace sdpa::kernels::cuda::cudnn
