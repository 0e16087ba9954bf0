// A backend whose one kernel lasts `us` microseconds by the GPU's own clock, to check the timers
// against. It takes one head with one key, whose attention is that key's value.
#include <string>

#include "kernels/cuda/common/basics.cuh"
#include "kernels/cuda/common/launch.h"

namespace sdpa::kernels::cuda {
namespace {

SDPA_DEVICE std::uint64_t clock_ns() {
  std::uint64_t now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

__global__ void known_kernel(float* out, const float* value, std::uint64_t duration_ns) {
  const std::uint64_t until = clock_ns() + duration_ns;
  out[threadIdx.x] = value[threadIdx.x];
  while (clock_ns() < until) {
  }
}

class KnownPlan : public Plan {
 public:
  explicit KnownPlan(const Problem& problem) : p_(problem) {}

  void forward(const SdpaCall& call) override {
    launch(known_kernel, {}, stream_of(call), static_cast<float*>(p_.out.data),
           static_cast<const float*>(p_.v.data), duration_ns_);
  }

 private:
  Problem p_;
  std::uint64_t duration_ns_ = 1000 * std::stoull(host().option("us"));
};

void accept(const Problem& p) {
  refuse_if(p.dtype() != DType::fp32 || p.batch != 1 || p.heads != 1 || p.seq_q != 1 ||
                p.seq_kv != 1 || p.head_dim_v != kWarpSize,
            "it takes only fp32 [1,1,1,32]");
}

Definition define() {
  refuse_if(host().option("us") == nullptr, "it needs the option us");
  return {.description = "a kernel of known length",
          .dtypes = {DType::fp32},
          .accept = accept,
          .prepare = [](const Problem& p) -> std::unique_ptr<Plan> {
            return std::make_unique<KnownPlan>(p);
          }};
}

}  // namespace
}  // namespace sdpa::kernels::cuda

const SdpaBackend* sdpa_backend(const SdpaHost* host) {
  return sdpa::kernels::publish(host, sdpa::kernels::cuda::define);
}
