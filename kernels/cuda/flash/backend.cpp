// The CUDA `flash` backend: the Hopper kernels, and the mma.sync ones for shapes that suit those.
#include <fmt/format.h>

#include "kernels/common/wrong_device.h"
#include "kernels/cuda/efficient/plan.h"
#include "kernels/cuda/flash/plans.h"
#include "kernels/cuda/flash/variants.h"

namespace sdpa::kernels::cuda::hopper {
namespace {

constexpr int kHopper = 90;
// e4m3 is for the mma.sync kernels alone.
constexpr DTypeSet kTakenDTypes = efficient::kDTypes.without(DType::fp32);
static_assert(kDTypes.includes(kTakenDTypes.without(DType::e4m3)));

// A library holds one backend.
Options options;

// No forward choice means that both passes are mma.sync's.
struct Choices {
  std::optional<ForwardChoice> forward;
  std::optional<BackwardChoice> backward;
};

Choices choose(const Problem& p) {
  refuse_if(!kTakenDTypes.has(p.dtype()),
            "flash takes fp16, bf16 and fp8_e4m3; efficient takes fp32");
  const DeviceProperties device = device_properties();
  Choices choices{choose_forward(p, device, options)};
  const bool has_backward = p.pass != SDPA_PASS_FORWARD;
  if (has_backward && choices.forward) choices.backward = choose_backward(p, device, options);
  refuse_if(
      has_backward && !choices.forward && options.backward != kAuto && options.backward != kMma,
      "the Hopper backward kernel follows only the Hopper forward kernel");
  if (!choices.forward || (has_backward && !choices.backward)) efficient::accept(p);
  return choices;
}

void note_kernels(const Problem& p, const Choices& choices) {
  const auto& [forward, backward] = choices;
  const std::string mma(kMma);
  host().note("forward", (forward ? name_of(kForwardShapes[forward->variant]) : mma).c_str());
  if (forward) host().note("schedule", name_of(forward->schedule).c_str());
  if (p.pass == SDPA_PASS_FORWARD) return;
  host().note("backward", (backward ? name_of(kBackwardShapes[backward->variant]) : mma).c_str());
  if (backward) host().note("shares", std::to_string(backward->shares).c_str());
}

void accept(const Problem& p) { choose(p); }

std::unique_ptr<Plan> prepare(const Problem& p) {
  const Choices choices = choose(p);
  note_kernels(p, choices);
  if (!choices.forward) return efficient::make_plan(p);
  return make_plan(p, *choices.forward, choices.backward);
}

Definition define() {
  options = read_options(host().option);
  const int capability = device_properties().capability;
  refuse_device_if(capability != kHopper,
                   fmt::format("flash needs a Hopper GPU (sm_90), and this is sm_{}; use {}",
                               capability, capability < 80 ? "math" : "efficient"));
  host().note("forward_variants", forward_names().c_str());
  host().note("backward_variants", backward_names().c_str());
  return {.description =
              "Hopper kernels (TMA, wgmma, warp specialisation), with mma.sync for decode and "
              "small shapes",
          .features = SDPA_FEATURE_CAUSAL | SDPA_FEATURE_BOTTOM_RIGHT | SDPA_FEATURE_GQA |
                      SDPA_FEATURE_MASK | SDPA_FEATURE_DROPOUT | SDPA_FEATURE_WINDOW |
                      SDPA_FEATURE_SOFTCAP | SDPA_FEATURE_BACKWARD | SDPA_FEATURE_SINKS |
                      SDPA_FEATURE_RAGGED | SDPA_FEATURE_PAGED | SDPA_FEATURE_WINDOW_SIDES |
                      SDPA_FEATURE_CHUNK | SDPA_FEATURE_PREFIX | SDPA_FEATURE_ALIBI |
                      kQuantisedFeatures,
          .dtypes = kTakenDTypes,
          .kv_dtypes = kCodeDTypes,
          .mask_dtypes = kMaskDTypes,
          .accept = accept,
          .prepare = prepare};
}

}  // namespace
}  // namespace sdpa::kernels::cuda::hopper

const SdpaBackend* sdpa_backend(const SdpaHost* host) {
  return sdpa::kernels::publish(host, sdpa::kernels::cuda::hopper::define);
}
