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
  return {"fused mma.sync kernels for sm_80 and later; fp32 by three-pass TF32", kAllFeatures,
          [](const Problem& problem) { accept(problem, tuning); }, prepare};
}

}  // namespace
}  // namespace sdpa::kernels::cuda::efficient

const SdpaBackend* sdpa_backend(const SdpaHost* host) {
  return sdpa::kernels::publish(host, sdpa::kernels::cuda::efficient::define);
}
