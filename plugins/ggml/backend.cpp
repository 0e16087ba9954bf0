// A plugin for the flash attention of a ggml that you supply. docs/ggml.md says how to build it.
#include <sdpa_bench/backend.h>

#include <exception>
#include <new>
#include <optional>
#include <string>

#include "library.h"
#include "plan.h"

namespace sdpa::ggml {
namespace {

const SdpaHost* host = nullptr;
CpuBackend* cpu = nullptr;  // never freed: at exit, ggml's libraries may be gone before this one

template <typename Step>
SdpaStatus guarded(Step step) {
  try {
    step();
    return SDPA_OK;
  } catch (const std::bad_alloc&) {
    host->explain("ggml could not allocate its memory");
    return SDPA_OUT_OF_MEMORY;
  } catch (const std::exception& error) {
    host->explain(error.what());
    return SDPA_ERROR;
  }
}

void note_build() {
  const std::string features = cpu->built_with();
  host->note("built_with", features.c_str());
#ifdef __x86_64__
  if (features.find("AVX") == std::string::npos)
    host->note("caution", "this ggml was built without AVX, and so is far from its usual speed");
#endif
}

constexpr uint64_t kQuantised = SDPA_FEATURE_KV_INT8 | SDPA_FEATURE_KV_INT4;

bool is_quantised(const SdpaProblem& problem) { return (problem.features & kQuantised) != 0; }

// Null if there is none.
const char* reason_to_refuse(const SdpaProblem& problem) {
  const std::optional<ggml_type> type = type_of(*sdpa_tensor(&problem, SDPA_ROLE_Q));
  if (is_quantised(problem) && problem.kv_scale != SDPA_KV_SCALE_BLOCK32)
    return "its Q8_0 and Q4_0 have a scale per block; it takes kv_scale: block32";
  for (const int32_t role : {SDPA_ROLE_K, SDPA_ROLE_V, SDPA_ROLE_OUT}) {
    if (role != SDPA_ROLE_OUT && is_quantised(problem)) continue;
    if (!type || type_of(*sdpa_tensor(&problem, role)) != type)
      return "it takes fp32, fp16 or bf16, the same in Q, K, V and the output";
  }
  const DLTensor* mask = sdpa_tensor(&problem, SDPA_ROLE_MASK);
  if (mask && !is_bool(*mask) && type_of(*mask) != GGML_TYPE_F16)
    return "ggml adds a mask in fp16 only";
  return nullptr;
}

SdpaStatus accept(const SdpaProblem* problem) {
  const char* reason = reason_to_refuse(*problem);
  if (reason) host->explain(reason);
  return reason ? SDPA_UNSUPPORTED : SDPA_OK;
}

SdpaStatus prepare(const SdpaProblem* problem, void** plan) {
  return guarded([&] {
    cpu->set_threads(host->threads);
    note_build();
    if (problem->lengths) host->note("padded", "sequences are padded to the longest, under a mask");
    if (const std::string axes = axes_as_mask(*problem); !axes.empty())
      host->note("as_mask", axes.c_str());
    // It quantises Q to Q8_0, to multiply integers.
    if (is_quantised(*problem)) host->note("rounds_to", "int8");
    *plan = new Plan(*problem);
  });
}

Plan& plan_at(void* plan) { return *static_cast<Plan*>(plan); }

void start() {
  const char* named = host->option("cpu_library");
  if (named && !std::filesystem::exists(named))
    throw std::runtime_error(std::string("the option cpu_library names no file: ") + named);
  const std::filesystem::path library =
      std::filesystem::canonical(named ? std::filesystem::path(named) : find_cpu_library());
  cpu = new CpuBackend(library);
  host->note("ggml", (std::string(ggml_version()) + " " + ggml_commit()).c_str());
  host->note("built_with", cpu->built_with().c_str());
  host->note("loaded_file", base_library_file().c_str());
  host->note("loaded_file", library.c_str());
}

const SdpaBackend kBackend{
    .size = sizeof(SdpaBackend),
    .abi_version = SDPA_ABI_VERSION,
    .description = "ggml_flash_attn_ext on ggml's CPU backend",
    .features = SDPA_FEATURE_CAUSAL | SDPA_FEATURE_BOTTOM_RIGHT | SDPA_FEATURE_GQA |
                SDPA_FEATURE_MASK | SDPA_FEATURE_WINDOW | SDPA_FEATURE_SOFTCAP |
                SDPA_FEATURE_SINKS | SDPA_FEATURE_RAGGED | SDPA_FEATURE_WINDOW_SIDES |
                SDPA_FEATURE_CHUNK | SDPA_FEATURE_PREFIX | SDPA_FEATURE_TOPK | kQuantised,
    .accept = accept,
    .prepare = prepare,
    .run = [](void* plan,
              const SdpaCall*) { return guarded([&] { cpu->compute(plan_at(plan).graph()); }); },
    .release = [](void* plan) { delete &plan_at(plan); },
    .upload = [](void* plan) { return guarded([&] { plan_at(plan).upload(); }); },
    .download = [](void* plan) { return guarded([&] { plan_at(plan).store_output(); }); },
    .reads_in_place = [](void* plan) -> int32_t { return plan_at(plan).reads_in_place(); },
};

}  // namespace
}  // namespace sdpa::ggml

const SdpaBackend* sdpa_backend(const SdpaHost* host) {
  using namespace sdpa::ggml;
  sdpa::ggml::host = host;
  if (host->device.device_type == kDLCPU) return guarded(start) == SDPA_OK ? &kBackend : nullptr;
  host->explain("it runs on the CPU only");
  return nullptr;
}
