#include "bench/analysis/routes.h"

#include <algorithm>
#include <array>

#include "bench/base/numbers.h"
#include "bench/config/backends.h"
#include "bench/problem/axes.h"
#include "bench/results/pairing.h"

namespace sdpa {

bool is_pytorch_call(const Case& c) {
  constexpr auto kSaid = std::to_array<std::string_view>(
      {"dtype",      "batch",        "heads",   "kv_heads", "seq_q",  "seq_kv",     "head_dim",
       "head_dim_v", "causal",       "dropout", "scale",    "mask",   "mask_shape", "mask_density",
       "mask_dtype", "mask_pattern", "layout",  "pass",     "values", "inputs",     "model"});
  return c.pass != Pass::backward && std::ranges::all_of(axes(), [&](const Axis& axis) {
           return std::ranges::count(kSaid, axis.name) > 0 || is_default(axis, c);
         });
}

std::string why_not_routed(const Analysis& analysis, const Entry& entry) {
  // A plugin is prepared for every call, which its time shows only under `caller: pytorch`.
  constexpr double kLongPreparationUs = 500;
  const BackendInfo& info = analysis.backends[entry.backend];
  const Result& result = *entry.result;
  if (const std::string call = library_call_of(info); !call.empty()) return "call " + call;
  if (result.time->timer == kHostTimer) return "it runs on a device of its own";
  const bool is_compiled = info.options.contains("compile") || info.options.contains("export");
  if (kind_of(info) == BackendKind::python && is_compiled) return "compile or export the model";
  const double prepare_us = result.prepare_us.value_or(0);
  if (!runs_in_python(info) && entry.origin->measure.caller == Caller::harness &&
      prepare_us > std::max(kLongPreparationUs, entry.median_us() / 10)) {
    return "it would prepare each call for " + time_text(prepare_us);
  }
  return "";
}

std::vector<const Entry*> routes_of(const Analysis& analysis, const RankedCase& ranked) {
  std::vector<const Entry*> routes;
  if (!is_pytorch_call(ranked.any().problem)) return routes;
  for (const Entry& entry : ranked.entries) {
    if (entry.ranked() && entry.is_exact() && !is_twin(analysis.run, entry.result->backend) &&
        why_not_routed(analysis, entry).empty())
      routes.push_back(&entry);
  }
  std::ranges::stable_sort(routes, {}, &Entry::call_us);
  return routes;
}

std::string forced_kernel_of(const BackendInfo& backend) {
  static const std::map<std::string, std::string> kKernels{
      {"torch.math", "MATH"},
      {"torch.efficient", "EFFICIENT_ATTENTION"},
      {"torch.flash", "FLASH_ATTENTION"},
      {"torch.cudnn", "CUDNN_ATTENTION"}};
  return kKernels.contains(backend.use) ? kKernels.at(backend.use) : "";
}

}  // namespace sdpa
