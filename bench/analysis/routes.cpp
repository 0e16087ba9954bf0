#include "bench/analysis/routes.h"

#include <algorithm>
#include <array>

#include "bench/base/numbers.h"
#include "bench/config/backends.h"
#include "bench/problem/axes.h"
#include "bench/results/pairing.h"

namespace sdpa {

bool is_pytorch_call(const Entry& entry) {
  constexpr auto kSaid = std::to_array<std::string_view>(
      {"dtype",      "batch",        "heads",   "kv_heads", "seq_q",  "seq_kv",     "head_dim",
       "head_dim_v", "causal",       "dropout", "scale",    "mask",   "mask_shape", "mask_density",
       "mask_dtype", "mask_pattern", "layout",  "pass",     "values", "inputs",     "model"});
  constexpr auto kSaidByMask = std::to_array<std::string_view>(
      {"window", "window_left", "window_right", "attention_chunk", "prefix", "alibi"});
  const Case& c = entry.result->problem;
  // A backend may have been verified on the function, which such a call does not have.
  if (c.mask == MaskKind::mod) return false;
  if (is_quantised(c)) return false;  // the function takes no scales
  // Only then was a backend given these as a mask, which is what `use` passes on.
  const bool as_mask = entry.origin->measure.caller == Caller::pytorch && c.mask == MaskKind::none;
  return c.pass != Pass::backward && std::ranges::all_of(axes(), [&](const Axis& axis) {
           return std::ranges::count(kSaid, axis.name) > 0 || is_default(axis, c) ||
                  (as_mask && std::ranges::count(kSaidByMask, axis.name) > 0);
         });
}

namespace {

std::string why_not_callable(const BackendInfo& info, const Result& result) {
  if (const std::string call = library_call_of(info); !call.empty()) return "call " + call;
  if (result.time->timer == kHostTimer) return "it runs on a device of its own";
  if (is_folded(result)) return "fold each key head's query heads into rows";
  const bool is_compiled = info.options.contains("compile") || info.options.contains("export");
  return kind_of(info) == BackendKind::python && is_compiled ? "compile or export the model" : "";
}

// A plugin is prepared for every call, which its time shows only under `caller: pytorch`.
bool prepares_for_long(const BackendInfo& info, const Entry& entry) {
  constexpr double kLongPreparationUs = 500;
  const bool is_plugin = !runs_in_python(info) && kind_of(info) != BackendKind::native;
  return is_plugin && entry.origin->measure.caller == Caller::harness &&
         entry.result->prepare_us > std::max(kLongPreparationUs, entry.median_us() / 10);
}

}  // namespace

std::string why_not_routed(const Analysis& analysis, const Entry& entry) {
  const BackendInfo& info = analysis.backends[entry.backend];
  if (std::string why = why_not_callable(info, *entry.result); !why.empty()) return why;
  if (!prepares_for_long(info, entry)) return "";
  return "it took " + time_text(entry.result->prepare_us.value()) +
         " to prepare; to count that in each call, run with --set caller=pytorch";
}

bool is_clearly_faster(const Entry& entry, const Entry& today) {
  Ratio ratio = ratio_of(today, entry);
  const double with_new_shapes = today.call_us() / entry.call_us();
  for (double& end : ratio.interval) end *= with_new_shapes / ratio.value;
  return is_slower({with_new_shapes, ratio.interval});
}

std::vector<const Entry*> routes_of(const Analysis& analysis, const RankedCase& ranked) {
  std::vector<const Entry*> routes;
  if (!is_pytorch_call(ranked.entries.front())) return routes;
  for (const Entry& entry : ranked.entries) {
    if (entry.ranked() && entry.is_exact() && !is_twin(analysis.run, entry.result->backend) &&
        why_not_callable(analysis.backends[entry.backend], *entry.result).empty())
      routes.push_back(&entry);
  }
  std::ranges::stable_sort(routes, {}, &Entry::call_us);
  const auto found = std::ranges::find(routes, analysis.today, &Entry::backend);
  const Entry* today = found == routes.end() ? nullptr : *found;
  std::ranges::stable_sort(routes, {}, [&](const Entry* entry) {
    if (entry == today) return 1;
    if (prepares_for_long(analysis.backends[entry->backend], *entry)) return 3;
    return !today || is_clearly_faster(*entry, *today) ? 0 : 2;
  });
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
