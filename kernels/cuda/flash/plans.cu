#include "kernels/cuda/common/launch.h"
#include "kernels/cuda/common/scores.cuh"
#include "kernels/cuda/efficient/plan.h"
#include "kernels/cuda/flash/kernels.h"
#include "kernels/cuda/flash/plans.h"
#include "kernels/cuda/flash/variants.h"

namespace sdpa::kernels::cuda::hopper {
namespace {

// It hands some shapes to the mma.sync kernels, and reads masks as they do.
static_assert(efficient::kDTypes.includes(kDTypes) && efficient::kMaskDTypes.includes(kMaskDTypes));

ForwardKernel forward_kernel(DType dtype, int variant) {
  if (dtype == DType::fp16) return forward_kernel_fp16(variant);
  if (dtype == DType::bf16) return forward_kernel_bf16(variant);
  refuse_dtype(dtype);
}

// The softmax's fused form suits only scores well below 2^24, and ALiBi's are as large as a
// distance. Divided by the gain, they must stay finite too.
bool takes_gain_in_softmax(const Problem& p, float gain) {
  constexpr int kLongestDistance = 1 << 22;
  constexpr float kLeastGain = 1e-10F;
  if (p.mask && p.mask.dtype != DType::boolean) return false;
  if (!p.alibi_slopes) return gain > kLeastUnit;
  return gain > kLeastGain && std::max(p.seq_q, p.seq_kv) <= kLongestDistance;
}

class ForwardPass {
 public:
  ForwardPass(const Problem& problem, const ForwardChoice& choice);
  void run(const SdpaCall& call);

 private:
  ForwardShape shape_;
  ForwardKernel kernel_;
  DeviceBuffer ragged_, drawn_;
  MaskPacker mask_;
  ForwardParams params_{};
};

class BackwardPass {
 public:
  BackwardPass(const Problem& problem, const BackwardChoice& choice);
  void run(const SdpaCall& call);

 private:
  BackwardShape shape_;
  BackwardKernels kernels_;
  MaskPacker mask_;
  DeviceBuffer statistics_, grad_q_sums_, grad_kv_parts_;
  BackwardParams params_{};
};

ForwardPass::ForwardPass(const Problem& p, const ForwardChoice& choice)
    : shape_(kForwardShapes[choice.variant]),
      kernel_(forward_kernel(p.dtype(), choice.variant)),
      ragged_(choice.ragged),
      drawn_(DeviceBuffer::zeroed(choice.schedule == Schedule::drawn ? sizeof(unsigned) : 0)),
      mask_(p.mask, p.seq_kv) {
  allow_shared_memory(kernel_, shape_.shared_bytes());
  encode_tensor_map(params_.q, p.q, kGroupRows);
  encode_tensor_map(params_.k, p.k, choice.box_keys);
  encode_tensor_map(params_.v, p.v, choice.box_keys);
  encode_tensor_map(params_.out, p.out, kWarpRows);
  params_.problem = p;
  params_.rules = KeyRules(p);
  params_.order = choice.order;
  params_.box_keys = choice.box_keys;
  params_.cluster = choice.cluster();
  params_.clusters = choice.clusters;
  params_.last_row = choice.last_row;
  params_.ragged = ragged_.as<RowTile>();
  params_.drawn = drawn_.as<unsigned>();
  params_.mask = mask_.packed();

  params_.softcap = Softcap(p.scale, p.softcap);
  params_.gain_in_softmax = takes_gain_in_softmax(p, params_.softcap.gain());
  if (params_.gain_in_softmax) params_.slope_factor = 1 / params_.softcap.gain();
}

void ForwardPass::run(const SdpaCall& call) {
  mask_.pack(stream_of(call));
  params_.dropout = Dropout(params_.problem.dropout, call.seed);
  const int blocks = params_.clusters * params_.cluster;
  launch(kernel_, {blocks, shape_.threads(), shape_.shared_bytes(), params_.cluster},
         stream_of(call), params_);
}

BackwardPass::BackwardPass(const Problem& p, const BackwardChoice& choice)
    : shape_(kBackwardShapes[choice.variant]),
      kernels_(backward_kernels(p.dtype(), choice.variant)),
      mask_(transposed(p.mask), p.seq_q) {
  allow_shared_memory(kernels_.attend, shape_.shared_bytes());
  encode_tensor_map(params_.q, p.q, shape_.rows());
  encode_tensor_map(params_.grad_out, p.grad_out, shape_.rows());
  encode_tensor_map(params_.k, p.k, BackwardShape::kKeys);
  encode_tensor_map(params_.v, p.v, BackwardShape::kKeys);
  params_.problem = p;
  params_.rules = KeyRules(p);
  params_.order = choice.order;
  params_.row_blocks = ceil_div(p.seq_q, shape_.rows());
  const std::size_t entries = params_.entries();
  statistics_ = DeviceBuffer(entries * shape_.statistics_bytes());
  grad_q_sums_ = DeviceBuffer(entries * BackwardShape::kGradQFloats * sizeof(float));
  params_.statistics = statistics_.as();
  params_.mask = mask_.packed();
  params_.grad_q_sums = grad_q_sums_.as<float>();
  params_.shares = choice.shares;
  if (choice.shares == 1) return;
  grad_kv_parts_ =
      DeviceBuffer(sizeof(float) * choice.order.tiles() * BackwardShape::kKeys * 2 * shape_.dim);
  params_.grad_kv_parts = grad_kv_parts_.as<float>();
}

void BackwardPass::run(const SdpaCall& call) {
  mask_.pack(stream_of(call));
  params_.dropout = Dropout(params_.problem.dropout, call.seed);
  const Grid rows{params_.entries(), BackwardShape::kConsumers};
  const Grid keys{params_.order.tiles(), BackwardShape::kThreads, shape_.shared_bytes()};
  launch(kernels_.before, rows, stream_of(call), params_);
  launch(kernels_.attend, keys, stream_of(call), params_);
  launch(kernels_.finish_q, rows, stream_of(call), params_);
  if (params_.shares == 1) return;
  launch(kernels_.finish_kv, {2 * keys.blocks / params_.shares, BackwardShape::kConsumers},
         stream_of(call), params_);
}

class HopperPlan final : public Plan {
 public:
  HopperPlan(const Problem& p, const ForwardChoice& forward,
             const std::optional<BackwardChoice>& backward)
      : forward_(p, forward) {
    if (backward) {
      backward_.emplace(p, *backward);
    } else if (p.pass != SDPA_PASS_FORWARD) {
      mma_backward_ = efficient::make_backward(p);
    }
  }

  void forward(const SdpaCall& call) override { forward_.run(call); }
  void backward(const SdpaCall& call) override {
    if (backward_) {
      backward_->run(call);
    } else {
      mma_backward_->backward(call);
    }
  }

 private:
  ForwardPass forward_;
  std::optional<BackwardPass> backward_;
  std::unique_ptr<Plan> mma_backward_;
};

}  // namespace

std::unique_ptr<Plan> make_plan(const Problem& problem, const ForwardChoice& forward,
                                const std::optional<BackwardChoice>& backward) {
  return std::make_unique<HopperPlan>(problem, forward, backward);
}

}  // namespace sdpa::kernels::cuda::hopper
