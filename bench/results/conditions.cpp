#include "bench/results/conditions.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "bench/base/errors.h"

namespace sdpa {
namespace {

bool is_time(double us) { return us > 0 && std::isfinite(us); }

bool is_sound(const Timing& time) {
  return is_time(time.median_us) && !time.rounds_us.empty() &&
         std::ranges::all_of(time.rounds_us, is_time);
}

}  // namespace

std::string fact_of(const Facts& facts, const std::string& key) {
  const auto found = facts.find(key);
  return found == facts.end() ? "" : found->second;
}

bool is_cuda(const Run& run) { return fact_of(run.environment, "device_id").starts_with("cuda"); }

const BackendInfo* find_backend(const Run& run, const std::string& name) {
  const auto found = std::ranges::find(run.backends, name, &BackendInfo::name);
  return found == run.backends.end() ? nullptr : &*found;
}

Facts conditions_of(const Run& run) {
  const Measure& measure = run.measure;
  Facts facts{{"device", fact_of(run.environment, "device")},
              {"timer", name_of(measure.timer)},
              {"cache", name_of(measure.cache)},
              {"load", name_of(measure.load)},
              {"launch", name_of(measure.launch)}};
  if (measure.caller != Caller::harness) facts["caller"] = name_of(measure.caller);
  if (is_cuda(run)) return facts;
  if (measure.cache == Cache::model) {
    facts["traffic"] = std::to_string(measure.traffic);
    facts["kv_cache"] = name_of(measure.kv_cache);
  }
  facts["processor"] = fact_of(run.environment, "processor");
  facts["threads"] = std::to_string(measure.threads);
  return facts;
}

std::span<const char* const> steering_variables() {
  static constexpr std::array kNames{"SDPA_CPU_ISA",
                                     "ATEN_CPU_CAPABILITY",
                                     "ONEDNN_MAX_CPU_ISA",
                                     "DNNL_MAX_CPU_ISA",
                                     "ONEDNN_CPU_ISA_HINTS",
                                     "DNNL_CPU_ISA_HINTS",
                                     "MKL_ENABLE_INSTRUCTIONS",
                                     "MKL_CBWR",
                                     "OPENBLAS_CORETYPE",
                                     "XLA_FLAGS",
                                     "TORCH_BLAS_PREFER_CUBLASLT",
                                     "TORCH_CUDNN_SDPA_ENABLED",
                                     "TORCH_ROCM_FA_PREFER_CK",
                                     "TORCHDYNAMO_DISABLE",
                                     "TORCH_COMPILE_DISABLE",
                                     "TRITON_INTERPRET",
                                     "PYTORCH_CUDA_ALLOC_CONF",
                                     "PYTORCH_ALLOC_CONF",
                                     "CUBLAS_WORKSPACE_CONFIG",
                                     "CUDA_FORCE_PTX_JIT",
                                     "CUDA_LAUNCH_BLOCKING",
                                     "GLIBC_TUNABLES",
                                     kSearchPaths[0],
                                     kSearchPaths[1],
                                     kSearchPaths[2]};
  return kNames;
}

std::string commit_of(const Run& run) {
  return fact_of(run.environment, run.environment.contains(kRevision) ? kRevision : "commit");
}

Facts facts_of(const BackendInfo& backend) {
  Facts facts = backend.notes;
  for (const auto& [key, value] : backend.options) facts["option " + key] = value;
  facts["hash"] = backend.hash.substr(0, 12);
  facts["python"] = backend.python;
  return facts;
}

Facts environment_of(const Run& run) {
  Facts facts = run.environment;
  facts.erase("device");
  facts.erase("processor");
  facts.insert(run.sources.begin(), run.sources.end());
  facts["seed"] = std::to_string(run.measure.seed);
  for (const BackendInfo& backend : run.backends) {
    for (const auto& [key, value] : facts_of(backend)) {
      facts[fmt::format("{} {}", backend.name, key)] = value;
    }
  }
  return facts;
}

std::vector<Difference> differences(const Facts& before, const Facts& after) {
  Facts both = before;
  both.insert(after.begin(), after.end());
  std::vector<Difference> list;
  for (const auto& [key, value] : both) {
    Difference difference{key, fact_of(before, key), fact_of(after, key)};
    if (difference.before != difference.after) list.push_back(std::move(difference));
  }
  return list;
}

void require_gateable(const Run& run, const std::string& name) {
  if (!run.parts.empty()) {
    throw InputError(name + " holds several runs side by side; give one of those runs instead");
  }
  std::set<std::pair<std::string_view, std::string_view>> seen;
  for (const Result& result : run.results) {
    const auto refuse = [&](const char* why) {
      throw InputError(fmt::format("{}: {} on {} {}", name, result.backend, result.id, why));
    };
    if (!seen.emplace(result.id, result.backend).second) refuse("is there twice");
    if ((result.time && !is_sound(*result.time)) ||
        !std::ranges::all_of(result.rechecks, is_sound)) {
      refuse("has no rounds, or a time that is not a positive number");
    }
  }
}

}  // namespace sdpa
