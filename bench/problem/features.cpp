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
    {"dtype", "batch", "heads", "seq_q", "seq_kv", "head_dim", "head_dim_v", "scale", "mask_shape",
     "mask_density", "mask_dtype", "mask_pattern", "layout", "page_table", "unused_slots", "values",
     "topk_block", "inputs", "model"});

// A plugin may take the types of the first ABI for all that there are, so any other needs a bit.
std::optional<std::uint64_t> feature_bit_of(DType dtype) {
  switch (dtype) {
    case DType::bf16:
    case DType::fp16:
    case DType::fp32:
    case DType::boolean:
    case DType::int32:
      return std::nullopt;  // needs none
  }
  return kNoBitYet;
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
    if (const auto bit = feature_bit_of(dtype)) needs.push_back({*bit, name_of(dtype)});
  }
  return needs;
}

}  // namespace sdpa
