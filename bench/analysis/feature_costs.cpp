// What each feature costs, from pairs of cases that differ in it alone.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <unordered_map>

#include "bench/analysis/analysis.h"
#include "bench/problem/axes.h"

namespace sdpa {
namespace {

// A feature is any switch or option of the call, so a new axis is one without being named here.
std::vector<const Axis*> feature_axes() {
  constexpr std::array kShownFirst{"dtype",   "causal", "window", "dropout",   "scale", "mask",
                                   "softcap", "sinks",  "layout", "page_size", "pass"};
  constexpr std::array kOnlyShapeTheData{"mask_density", "mask_dtype",   "mask_pattern",
                                         "page_table",   "unused_slots", "values"};
  std::vector<const Axis*> features;
  for (const Axis& axis : axes()) {
    const bool is_size = axis.type == Axis::Type::integer && axis.words.empty();
    if (is_size || axis.type == Axis::Type::list || axis.type == Axis::Type::text) continue;
    if (std::ranges::count(kOnlyShapeTheData, axis.name) == 0) features.push_back(&axis);
  }
  std::ranges::stable_sort(
      features, {}, [&](const Axis* axis) { return std::ranges::find(kShownFirst, axis->name); });
  return features;
}

struct Pair {
  const RankedCase* with;
  const RankedCase* without;
};

// How far a case is from plain.
std::ptrdiff_t features_on(const RankedCase& ranked, const std::vector<const Axis*>& features) {
  return std::ranges::count_if(features, [&](const Axis* axis) {
    const Case& c = ranked.any().problem;
    return axis->name == "dtype" ? is_quantised(c.dtype) : !is_default(*axis, c);
  });
}

// A window's two sides count as one feature, and so do topk and its block.
std::string_view second_axis_of(std::string_view feature) {
  if (feature == "window_left") return "window_right";
  return feature == "topk" ? "topk_block" : "";
}

// Such as " topk_block=64". Empty where the feature has no second axis, or that is not set.
std::string second_term(const RankedCase& ranked, std::string_view feature) {
  const Axis* second = find_axis(second_axis_of(feature));
  const Case& c = ranked.any().problem;
  return second && !is_default(*second, c) ? fmt::format(" {}={}", second->name, second->text(c))
                                           : "";
}

// A mask's details go with the mask.
std::string key_without(const RankedCase& ranked, std::string_view feature) {
  std::string key;
  for (std::size_t i = 0; i < ranked.axes.size(); ++i) {
    const std::string_view name = axes()[i].name;
    if (name == feature || name == second_axis_of(feature)) continue;
    if (feature == "mask" && name.starts_with("mask_")) continue;
    key.append(ranked.axes[i]).append("\n");
  }
  return key;
}

// The default; but dtypes are set against the first of them that the run has.
std::string base_value(const Analysis& analysis, const Axis& axis, std::size_t column) {
  if (axis.name != "dtype") return axis.text({});
  for (const std::string_view word : axis.words) {
    const auto has_it = [&](const RankedCase& c) { return c.axes[column] == word; };
    if (std::ranges::any_of(analysis.cases, has_it)) return std::string(word);
  }
  return "";
}

// By the feature's value, such as "dropout=0.2".
std::map<std::string, std::vector<Pair>> pairs_of(const Analysis& analysis, const Axis& axis) {
  const std::size_t column = &axis - axes().data();
  const std::string base_text = base_value(analysis, axis, column);
  std::unordered_map<std::string, const RankedCase*> bases;
  std::vector<const RankedCase*> others;
  for (const RankedCase& ranked : analysis.cases) {
    if (ranked.axes[column] == base_text) {
      if (second_term(ranked, axis.name).empty())
        bases.emplace(key_without(ranked, axis.name), &ranked);
    } else {
      others.push_back(&ranked);
    }
  }
  std::map<std::string, std::vector<Pair>> pairs;
  for (const RankedCase* ranked : others) {
    const auto base = bases.find(key_without(*ranked, axis.name));
    if (base == bases.end()) continue;
    // Formats have a comparison of their own.
    const Case& with = ranked->any().problem;
    const Case& without = base->second->any().problem;
    if (axis.name == "kv_dtype" || axis.name == "kv_scale" ||
        is_quantised(with.dtype) != is_quantised(without.dtype))
      continue;
    const std::string& value = ranked->axes[column];
    const std::string name = axis.name == "dtype" ? fmt::format("{} over {}", value, base_text)
                                                  : fmt::format("{}={}", axis.name, value);
    pairs[name + second_term(*ranked, axis.name)].push_back({ranked, base->second});
  }
  return pairs;
}

std::optional<FeatureCost> cost_of(const std::vector<Pair>& pairs, std::size_t backend) {
  std::vector<double> ratios;
  double log_sum = 0;
  for (const Pair& pair : pairs) {
    const Entry* with = pair.with->find(backend);
    const Entry* without = pair.without->find(backend);
    if (!with || !without || !with->ranked() || !without->ranked()) continue;
    if (with->conditions != without->conditions) continue;
    log_sum += std::log(ratios.emplace_back(with->median_us() / without->median_us()));
  }
  if (ratios.empty()) return {};
  const auto [least, most] = std::ranges::minmax(ratios);
  return FeatureCost{"", backend, std::exp(log_sum / ratios.size()), least, most, ratios.size()};
}

}  // namespace

std::vector<FeatureCost> feature_costs_of(const Analysis& analysis) {
  std::vector<FeatureCost> costs;
  const std::vector<const Axis*> features = feature_axes();
  const auto others_on = [&](const Pair& pair) { return features_on(*pair.without, features); };
  for (const Axis* feature : features) {
    for (auto& [name, pairs] : pairs_of(analysis, *feature)) {
      const auto plainest = others_on(std::ranges::min(pairs, {}, others_on));
      std::erase_if(pairs, [&](const Pair& pair) { return others_on(pair) > plainest; });
      for (std::size_t backend = 0; backend < analysis.backends.size(); ++backend) {
        if (const auto cost = cost_of(pairs, backend)) costs.emplace_back(*cost).feature = name;
      }
    }
  }
  return costs;
}

}  // namespace sdpa
