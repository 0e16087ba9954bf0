// The `cudnn` backend: cuDNN's fused attention, and the tensors that it needs beyond the case's.
#include "kernels/cuda/common/runtime.h"
#include "kernels/cuda/cudnn/bias.h"
#include "kernels/cuda/cudnn/library.h"
#include "kernels/cuda/cudnn/widen.h"

namespace sdpa::kernels::cuda::cudnn {
namespace {

std::size_t bytes_of(const Tensor& tensor) {
  std::int64_t elements =
      tensor.offset(tensor.shape[0] - 1, tensor.shape[1] - 1, tensor.shape[2] - 1);
  elements += (tensor.shape[3] + 7) / 8 * 8;  // the last row has its padding too
  return elements * size_of(tensor.dtype);
}

DeviceBuffer allocate(Tensor& tensor) {
  DeviceBuffer buffer = DeviceBuffer::zeroed(bytes_of(tensor));
  tensor.data = buffer.as();
  return buffer;
}

// The bias that stands for an axis grows with the square of the length, and the case does not.
Form fitting_form(const Problem& p) {
  Form form = form_of(p);
  fit_output_to_chip(form, device_properties().capability);
  if (form.as_mask.empty()) return form;
  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
  const std::size_t bytes = bytes_of(form.problem.mask);
  refuse_if(bytes > total, "cuDNN needs a bias for " + form.as_mask + ", of " +
                               std::to_string(bytes >> 20) + " MiB, and the GPU has " +
                               std::to_string(total >> 20));
  return form;
}

// NaN past a length reaches the results, except from pages and in plain decode.
bool reads_padding(const Problem& p) {
  return p.lengths && p.page_size == 0 && (p.seq_q > 1 || p.mask || p.pass != SDPA_PASS_FORWARD);
}

class CudnnPlan : public Plan {
 public:
  explicit CudnnPlan(const Problem& problem) : p_(problem), form_(fitting_form(problem)) {
    if (form_.makes_bias) bias_ = allocate(form_.problem.mask);
    if (form_.problem.lse && !form_.returns_lse) statistics_ = allocate(form_.problem.lse);
    if (form_.narrows_output) {
      codes_ = allocate(form_.problem.out);
      one_ = DeviceBuffer(std::vector{1.0F});
      form_.problem.v_scale.data = one_.as();
      host().note("output", "e4m3, widened to bf16 in every call");
    }
    library_ = library_plan(form_.problem);
    if (p_.q_scale) host().note("rounds_to", "fp8");
    if (reads_padding(p_)) host().note("reads_padding", "up to the end of a tile");
    if (!form_.makes_bias) return;
    host().note("bias", p_.mask ? "made from the mask in every call" : "made once");
    if (!form_.as_mask.empty()) host().note("as_mask", form_.as_mask.c_str());
    write_bias(p_, form_, nullptr);
    check(cudaDeviceSynchronize(), "writing the bias");
  }

  // A mask is an input, so converting it is part of the call, as it is in PyTorch.
  void forward(const SdpaCall& call) override {
    if (form_.makes_bias && p_.mask) write_bias(p_, form_, stream_of(call));
    library_->forward(call);
    if (form_.narrows_output) widen_output(p_, form_, stream_of(call));
  }

  void backward(const SdpaCall& call) override { library_->backward(call); }

 private:
  Problem p_;
  Form form_;
  DeviceBuffer bias_, statistics_, codes_, one_;
  std::unique_ptr<Plan> library_;
};

Definition define() {
  open_library();
  return {.description = "cuDNN's fused attention, through its frontend",
          .features = SDPA_FEATURE_CAUSAL | SDPA_FEATURE_BOTTOM_RIGHT | SDPA_FEATURE_GQA |
                      SDPA_FEATURE_MASK | SDPA_FEATURE_DROPOUT | SDPA_FEATURE_WINDOW |
                      SDPA_FEATURE_SOFTCAP | SDPA_FEATURE_BACKWARD | SDPA_FEATURE_SINKS |
                      SDPA_FEATURE_RAGGED | SDPA_FEATURE_PAGED | SDPA_FEATURE_WINDOW_SIDES |
                      SDPA_FEATURE_CHUNK | SDPA_FEATURE_PREFIX | SDPA_FEATURE_ALIBI |
                      SDPA_FEATURE_FP8,
          .dtypes = kDTypes,
          .mask_dtypes = kMaskDTypes,
          .accept = [](const Problem& problem) { fitting_form(problem); },
          .prepare = [](const Problem& problem) -> std::unique_ptr<Plan> {
            return std::make_unique<CudnnPlan>(problem);
          }};
}

}  // namespace
}  // namespace sdpa::kernels::cuda::cudnn

const SdpaBackend* sdpa_backend(const SdpaHost* host) {
  return sdpa::kernels::publish(host, sdpa::kernels::cuda::cudnn::define);
}
