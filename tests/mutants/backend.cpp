// A tiled kernel with every feature of the ABI, for scoring the verifier. It is correct unless the
// option `fault` names one of faults.h.
#include <optional>
#include <string>

#include "kernels/common/plugin.h"
#include "tests/mutants/passes.h"

namespace sdpa::kernels::mutants {
namespace {

class TiledPlan : public Plan {
 public:
  explicit TiledPlan(const Problem& problem) : p_(problem), forward_(p_) {
    if (p_.pass != SDPA_PASS_FORWARD) backward_.emplace(p_, forward_.saved());
  }

  void forward(const SdpaCall& call) override { forward_.run(call.seed); }
  void backward(const SdpaCall& call) override { backward_->run(call.seed); }

 private:
  Problem p_;
  Forward forward_;
  std::optional<Backward> backward_;
};

// The option `only`, such as "fp16:48:forward:128": the one dtype, dim, pass and seq_kv that it
// takes, or the first of those.
std::string only;
// The option `cache`, such as "int8": the one type of K that it takes.
std::string cache;

void accept(const Problem& p) {
  const std::string form = name_of(p.dtype()) + ":" + std::to_string(p.head_dim) +
                           (p.pass == SDPA_PASS_FORWARD ? ":forward:" : ":backward:") +
                           std::to_string(p.seq_kv) + ":";
  refuse_if(!form.starts_with(only), "it takes only " + only);
  refuse_if(!cache.empty() && cache != name_of(p.k.dtype), "it takes only a cache in " + cache);
  refuse_if(p.page_size > 0 && p.pass != SDPA_PASS_FORWARD, "no gradients of a paged cache");
}

Definition define() {
  if (const char* form = host().option("only")) only = std::string(form) + ":";
  if (const char* type = host().option("cache")) cache = type;
  const char* option = host().option("fault");
  const std::string name = option == nullptr ? "none" : option;
  chosen_fault = find_fault(name);
  if (chosen_fault == kNoFault && name != "none") {
    std::string reason = "unknown fault '" + name + "'; the faults are none";
    for (const Fault& fault : kFaults) reason.append(", ").append(fault.name);
    throw Refusal(reason);
  }
  return {.description = "a tiled kernel with the fault: " + name,
          .features = SDPA_FEATURE_CAUSAL | SDPA_FEATURE_BOTTOM_RIGHT | SDPA_FEATURE_GQA |
                      SDPA_FEATURE_MASK | SDPA_FEATURE_DROPOUT | SDPA_FEATURE_WINDOW |
                      SDPA_FEATURE_SOFTCAP | SDPA_FEATURE_BACKWARD | SDPA_FEATURE_SINKS |
                      SDPA_FEATURE_RAGGED | SDPA_FEATURE_PAGED | SDPA_FEATURE_WINDOW_SIDES |
                      SDPA_FEATURE_CHUNK | SDPA_FEATURE_PREFIX | SDPA_FEATURE_ALIBI |
                      SDPA_FEATURE_TOPK | SDPA_FEATURE_KV_INT8 | SDPA_FEATURE_KV_INT4 |
                      SDPA_FEATURE_KV_FP8_E4M3 | SDPA_FEATURE_KV_FP8_E5M2 | SDPA_FEATURE_FP8,
          .dtypes = {DType::fp32, DType::fp16, DType::bf16, DType::e4m3},
          .kv_dtypes = {DType::int8, DType::int4, DType::e4m3, DType::e5m2},
          .mask_dtypes = {DType::boolean, DType::fp32, DType::fp16, DType::bf16},
          .accept = accept,
          .prepare = [](const Problem& problem) -> std::unique_ptr<Plan> {
            return std::make_unique<TiledPlan>(problem);
          }};
}

}  // namespace
}  // namespace sdpa::kernels::mutants

const SdpaBackend* sdpa_backend(const SdpaHost* host) {
  return sdpa::kernels::publish(host, sdpa::kernels::mutants::define);
}
