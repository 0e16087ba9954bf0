// The CUDA `efficient` backend.
#include "kernels/cuda/common/runtime.h"
#include "kernels/cuda/efficient/plan.h"

namespace sdpa::kernels::cuda::efficient {
namespace {

// A library holds one backend.
Tuning tuning;

std::unique_ptr<Plan> prepare(const Problem& problem) {
  std::unique_ptr<Plan> plan = make_plan(problem, tuning);
  host().note("forward", describe(problem, tuning).c_str());
  return plan;
}

Definition define() {
  tuning = read_tuning(host().option);
  require_chip(80);
  return {.description = "fused mma.sync kernels for sm_80 and later; fp32 by three-pass TF32",
          .features = SDPA_FEATURE_CAUSAL | SDPA_FEATURE_BOTTOM_RIGHT | SDPA_FEATURE_GQA |
                      SDPA_FEATURE_MASK | SDPA_FEATURE_DROPOUT | SDPA_FEATURE_WINDOW |
                      SDPA_FEATURE_SOFTCAP | SDPA_FEATURE_BACKWARD | SDPA_FEATURE_SINKS |
                      SDPA_FEATURE_RAGGED | SDPA_FEATURE_PAGED | SDPA_FEATURE_WINDOW_SIDES |
                      SDPA_FEATURE_CHUNK | SDPA_FEATURE_PREFIX | SDPA_FEATURE_ALIBI |
                      kQuantisedFeatures,
          .dtypes = kDTypes,
          .kv_dtypes = kCodeDTypes,
          .mask_dtypes = kMaskDTypes,
          .accept = [](const Problem& problem) { accept(problem, tuning); },
          .prepare = prepare};
}

}  // namespace
}  // namespace sdpa::kernels::cuda::efficient

const SdpaBackend* sdpa_backend(const SdpaHost* host) {
  return sdpa::kernels::publish(host, sdpa::kernels::cuda::efficient::define);
}
