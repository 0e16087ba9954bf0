#include "bench/problem/features.h"

#include <algorithm>
#include <array>
#include <set>

#include "bench/problem/axes.h"
#include "bench/problem/layout.h"

namespace sdpa {
namespace {

struct AxisFeature {
  std::string_view axis;
  Feature feature;
  bool is_needed;
};

std::vector<AxisFeature> axis_features(const Case& c) {
  return {
      {"causal", {SDPA_FEATURE_CAUSAL, "causal"}, c.causal == Causal::top_left},
      {"causal",
       {SDPA_FEATURE_BOTTOM_RIGHT, "causal: bottom_right"},
       c.causal == Causal::bottom_right},
      {"kv_heads", {SDPA_FEATURE_GQA, "GQA"}, c.kv_heads != c.heads},
      {"mask", {SDPA_FEATURE_MASK, "a mask"}, c.mask != MaskKind::none},
      {"dropout", {SDPA_FEATURE_DROPOUT, "dropout"}, c.dropout > 0},
      {"window", {SDPA_FEATURE_WINDOW, "window"}, c.window > 0},
      {"softcap", {SDPA_FEATURE_SOFTCAP, "softcap"}, c.softcap > 0},
      {"pass", {SDPA_FEATURE_BACKWARD, "the backward pass"}, c.pass != Pass::forward},
      {"sinks", {SDPA_FEATURE_SINKS, "sinks"}, c.sinks},
      {"lengths", {SDPA_FEATURE_RAGGED, "lengths"}, !c.lengths.empty()},
      {"page_size", {SDPA_FEATURE_PAGED, "page_size"}, c.page_size > 0},
      {"window_left", {SDPA_FEATURE_WINDOW_SIDES, "window_left"}, c.window_left.has_value()},
      {"window_right", {SDPA_FEATURE_WINDOW_SIDES, "window_right"}, c.window_right.has_value()},
      {"attention_chunk", {SDPA_FEATURE_CHUNK, "attention_chunk"}, c.attention_chunk > 0},
      {"prefix", {SDPA_FEATURE_PREFIX, "prefix"}, c.prefix > 0},
      {"alibi", {SDPA_FEATURE_ALIBI, "alibi"}, c.alibi},
      {"topk", {SDPA_FEATURE_TOPK, "topk"}, c.topk > 0},
  };
}

// Every backend is told these: by the problem's sizes, or by its tensors' types, strides and
// values.
constexpr auto kAxesWithoutFeature = std::to_array<std::string_view>(
    {"dtype",      "batch",      "heads",        "seq_q",        "seq_kv",     "head_dim",
     "head_dim_v", "scale",      "mask_shape",   "mask_density", "mask_dtype", "mask_pattern",
     "layout",     "page_table", "unused_slots", "values",       "topk_block", "kv_dtype",
     "kv_scale",   "inputs",     "model"});

// A plugin may take the types of the first ABI for all that there are, so any other needs a bit.
std::optional<Feature> feature_of(const Case& c, DType dtype) {
  switch (dtype) {
    case DType::bf16:
    case DType::fp16:
    case DType::fp32:
    case DType::boolean:
    case DType::int32:
      return std::nullopt;  // needs none
    case DType::int8:
      return Feature{SDPA_FEATURE_KV_INT8, "kv_dtype: int8"};
    case DType::int4:
      return Feature{SDPA_FEATURE_KV_INT4, "kv_dtype: int4"};
    case DType::fp8_e4m3:
      return c.kv_dtype ? Feature{SDPA_FEATURE_KV_FP8_E4M3, "kv_dtype: fp8_e4m3"}
                        : Feature{SDPA_FEATURE_FP8, "fp8_e4m3"};
    case DType::fp8_e5m2:
      return Feature{SDPA_FEATURE_KV_FP8_E5M2, "kv_dtype: fp8_e5m2"};
  }
  return Feature{kNoBitYet, name_of(dtype)};
}

}  // namespace

std::vector<Feature> features_needed(const Case& c) {
  std::vector<Feature> needs;
  const std::vector<AxisFeature> features = axis_features(c);
  for (const AxisFeature& row : features) {
    if (row.is_needed) needs.push_back(row.feature);
  }
  for (const Axis& axis : axes()) {
    const bool is_known = std::ranges::count(kAxesWithoutFeature, axis.name) > 0 ||
                          std::ranges::count(features, axis.name, &AxisFeature::axis) > 0;
    if (!is_known && !is_default(axis, c)) needs.push_back({kNoBitYet, axis.name});
  }
  std::set<DType> used;
  for (const auto& [role, shape] : shapes_of(c)) used.insert(shape.dtype);
  for (const DType dtype : used) {
    if (const auto feature = feature_of(c, dtype)) needs.push_back(*feature);
  }
  return needs;
}

}  // namespace sdpa
