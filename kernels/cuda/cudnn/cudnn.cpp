// The `cudnn` backend: cuDNN's fused attention, and the tensors that it needs beyond the case's.
#include "kernels/cuda/common/runtime.h"
#include "kernels/cuda/cudnn/bias.h"
#include "kernels/cuda/cudnn/library.h"

namespace sdpa::kernels::cuda::cudnn {
namespace {

DeviceBuffer allocate(Tensor& tensor) {
  std::int64_t elements =
      tensor.offset(tensor.shape[0] - 1, tensor.shape[1] - 1, tensor.shape[2] - 1);
  elements += (tensor.shape[3] + 7) / 8 * 8;  // the last row has its padding too
  DeviceBuffer buffer = DeviceBuffer::zeroed(elements * size_of(tensor.dtype));
  tensor.data = buffer.as();
  return buffer;
}

class CudnnPlan : public Plan {
 public:
  explicit CudnnPlan(const Problem& problem) : p_(problem), form_(form_of(problem)) {
    if (form_.makes_bias) bias_ = allocate(form_.problem.mask);
    if (form_.problem.lse && !form_.returns_lse) statistics_ = allocate(form_.problem.lse);
    library_ = library_plan(form_.problem);
    if (!form_.makes_bias) return;
    host().note("bias", p_.mask ? "made from the mask in every call" : "made once, for causality");
    write_bias(p_, form_, nullptr);
    check(cudaDeviceSynchronize(), "writing the bias");
  }

  // A mask is an input, so converting it is part of the call, as it is in PyTorch.
  void forward(const SdpaCall& call) override {
    if (form_.makes_bias && p_.mask) write_bias(p_, form_, stream_of(call));
    library_->forward(call);
  }

  void backward(const SdpaCall& call) override { library_->backward(call); }

 private:
  Problem p_;
  Form form_;
  DeviceBuffer bias_, statistics_;
  std::unique_ptr<Plan> library_;
};

Definition define() {
  open_library();
  return {.description = "cuDNN's fused attention, through its frontend",
          .features = SDPA_FEATURE_CAUSAL | SDPA_FEATURE_BOTTOM_RIGHT | SDPA_FEATURE_GQA |
                      SDPA_FEATURE_MASK | SDPA_FEATURE_DROPOUT | SDPA_FEATURE_WINDOW |
                      SDPA_FEATURE_SOFTCAP | SDPA_FEATURE_BACKWARD | SDPA_FEATURE_SINKS |
                      SDPA_FEATURE_RAGGED | SDPA_FEATURE_PAGED,
          .dtypes = kDTypes,
          .mask_dtypes = kMaskDTypes,
          .accept = [](const Problem& problem) { form_of(problem); },
          .prepare = [](const Problem& problem) -> std::unique_ptr<Plan> {
            return std::make_unique<CudnnPlan>(problem);
          }};
}

}  // namespace
}  // namespace sdpa::kernels::cuda::cudnn

const SdpaBackend* sdpa_backend(const SdpaHost* host) {
  return sdpa::kernels::publish(host, sdpa::kernels::cuda::cudnn::define);
}
