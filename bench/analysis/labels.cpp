// Short names for a sweep's cases, from the axes that vary in it.
#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <map>
#include <numeric>
#include <set>
#include <utility>

#include "bench/analysis/analysis.h"
#include "bench/problem/axes.h"

namespace sdpa {
namespace {

constexpr std::size_t kWidestValue = 32;

// One axis over the cases of a sweep.
struct AxisSeries {
  std::string name;
  Words values;
  Words terms;  // as a label shows each: empty for a feature that is off

  bool varies() const { return std::ranges::count(values, values[0]) != std::ssize(values); }
};

using AllSeries = std::vector<AxisSeries>;

std::string term_of(const std::string& name, const std::string& value) {
  if (name == "dtype" || name == "model" || name == "pass") return value;
  if (name == "inputs") return std::filesystem::path(value).filename();
  if (value == "true" || (name == "causal" && value == "top_left")) return name;
  return name + "=" + clip(value, kWidestValue);
}

AllSeries::iterator find_series(AllSeries& all, std::string_view name) {
  return std::ranges::find(all, name, &AxisSeries::name);
}

AllSeries series_of(const Analysis& analysis, const Sweep& sweep) {
  AllSeries all;
  for (const Axis& axis : axes()) {
    AxisSeries series{std::string(axis.name)};
    const bool is_feature = axis.name != "dtype" && axis.name != "batch" && axis.name != "seq_q" &&
                            axis.name != "seq_kv";
    for (const SweepCase& c : sweep.cases) {
      const RankedCase& ranked = analysis.cases[c.index];
      const std::string& value = series.values.emplace_back(ranked.axes[all.size()]);
      const bool is_off = is_feature && is_default(axis, ranked.any().problem);
      series.terms.push_back(is_off ? "" : term_of(series.name, value));
    }
    all.push_back(std::move(series));
  }
  if (const auto q = find_series(all, "seq_q"), kv = find_series(all, "seq_kv");
      q->values == kv->values) {
    q->name = "seq";
    for (std::string& term : q->terms) term.erase(q->name.size(), 2);
    all.erase(kv);
  }
  const auto model = find_series(all, "model");
  std::rotate(all.begin(), model, model + 1);
  return all;
}

bool determines(const AxisSeries& cause, const AxisSeries& effect) {
  std::map<std::string_view, std::string_view> seen;
  for (std::size_t i = 0; i < cause.values.size(); ++i) {
    if (seen.try_emplace(cause.values[i], effect.values[i]).first->second != effect.values[i]) {
      return false;
    }
  }
  return true;
}

// A model's name and a list of lengths each stand for the sizes that they give.
void drop_implied(AllSeries& varying) {
  static const std::map<std::string, std::set<std::string>> kImplied{
      {"model",
       {"heads", "kv_heads", "head_dim", "head_dim_v", "scale", "softcap", "sinks", "alibi"}},
      {"lengths", {"batch", "seq", "seq_q", "seq_kv"}}};
  for (const auto& rule : kImplied) {
    const auto found = find_series(varying, rule.first);
    if (found == varying.end() || std::ranges::count(found->terms, "") > 0) continue;
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): erasing moves the original
    const AxisSeries cause = *found;
    std::erase_if(varying, [&](const AxisSeries& series) {
      return rule.second.contains(series.name) && determines(cause, series);
    });
  }
}

// Empty unless every value is a positive integer.
std::vector<std::int64_t> sizes_of(const AxisSeries& series) {
  std::vector<std::int64_t> sizes;
  for (const std::string& value : series.values) {
    const char* end = value.data() + value.size();
    const bool whole = std::from_chars(value.data(), end, sizes.emplace_back()).ptr == end;
    if (!whole || sizes.back() <= 0) return {};
  }
  return sizes;
}

// As batch and seq are where the tokens in a batch are fixed.
bool have_fixed_product(const std::vector<std::int64_t>& a, const std::vector<std::int64_t>& b) {
  if (a.size() != b.size()) return false;
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (1.0 * a[i] * b[i] != 1.0 * a[0] * b[0]) return false;
  }
  return true;
}

std::string label_of(const AllSeries& shown, std::size_t index) {
  Words terms;
  for (const AxisSeries& series : shown) {
    if (!series.terms[index].empty()) terms.push_back(series.terms[index]);
  }
  return join(terms, " ");
}

// Lines run along the size that leaves the fewest facets, of about two points or more.
void choose_lines(const AllSeries& varying, const std::string& featureless, Sweep& sweep) {
  std::size_t fewest = (sweep.cases.size() + 1) / 2 + 1;
  Words names{"seq", "seq_kv", "seq_q", "batch", "head_dim", "heads", "kv_heads"};
  for (const Axis& axis : axes()) {
    // A size that can be left out, such as the window.
    if (axis.type == Axis::Type::integer && !axis.words.empty()) names.emplace_back(axis.name);
  }
  for (const std::string& name : names) {
    const auto x = std::ranges::find(varying, name, &AxisSeries::name);
    const auto sizes = x == varying.end() ? std::vector<std::int64_t>() : sizes_of(*x);
    if (sizes.empty()) continue;
    AllSeries others;
    for (const AxisSeries& series : varying) {
      if (&series != &*x && !have_fixed_product(sizes, sizes_of(series))) others.push_back(series);
    }
    Words facets;
    for (std::size_t i = 0; i < sizes.size(); ++i) facets.push_back(label_of(others, i));
    const std::size_t count = std::set(facets.begin(), facets.end()).size();
    if (count >= fewest) continue;
    fewest = count;
    sweep.x_axis = name;
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      sweep.cases[i].x = sizes[i];
      sweep.cases[i].facet = facets[i].empty() && count > 1 ? featureless : facets[i];
    }
  }
}

}  // namespace

std::string rule_for(const Sweep& sweep, const std::vector<std::size_t>& cases) {
  constexpr std::size_t kLongestRule = 60;
  std::vector<std::set<std::string_view>> allowed;
  for (const Variable& variable : sweep.variables) {
    auto& values = allowed.emplace_back();
    for (const std::size_t c : cases) values.insert(variable.values[c]);
  }
  // An empty set allows every value.
  const auto is_exact = [&] {
    std::size_t chosen = 0;
    for (std::size_t c = 0; c < sweep.cases.size(); ++c) {
      std::size_t i = 0;
      while (i < allowed.size() &&
             (allowed[i].empty() || allowed[i].contains(sweep.variables[i].values[c])))
        ++i;
      chosen += i == allowed.size();
    }
    return chosen == cases.size();
  };
  if (!is_exact()) return "";
  // The longest lists go first, where the rest can do without them.
  std::vector<std::size_t> order(allowed.size());
  std::iota(order.rbegin(), order.rend(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t i) { return allowed[i].size(); });
  for (const std::size_t i : order) {
    auto values = std::exchange(allowed[i], {});
    if (!is_exact()) allowed[i] = std::move(values);
  }
  Words terms;
  for (std::size_t i = 0; i < allowed.size(); ++i) {
    Words values;
    for (const std::string& value : sweep.variables[i].values) {
      if (allowed[i].erase(value) > 0) values.push_back(value);
    }
    if (!values.empty()) terms.push_back(sweep.variables[i].name + "=" + join(values, ","));
  }
  const std::string rule = join(terms, " ");
  return rule.size() > kLongestRule ? "" : rule;
}

void label_cases(const Analysis& analysis, Sweep& sweep) {
  AllSeries fixed;
  AllSeries varying;
  for (AxisSeries& series : series_of(analysis, sweep)) {
    (series.varies() ? varying : fixed).push_back(std::move(series));
  }
  sweep.fixed = label_of(fixed, 0);
  drop_implied(varying);
  // Among formats of cache, it has the name that their table gives it.
  const auto dtype = find_series(fixed, "dtype");
  const bool is_format = dtype != fixed.end() && find_series(varying, "kv_dtype") != varying.end();
  const std::string featureless = is_format ? dtype->values[0] : "plain";
  choose_lines(varying, featureless, sweep);
  for (const AxisSeries& series : varying) sweep.variables.push_back({series.name, series.values});

  std::map<std::string, int> uses;  // clipped values can be equal
  for (std::size_t i = 0; i < sweep.cases.size() && sweep.cases.size() > 1; ++i) {
    std::string label = label_of(varying, i);
    if (label.empty()) label = featureless;
    const int use = ++uses[label];
    sweep.cases[i].label = use == 1 ? label : fmt::format("{} ({})", label, use);
  }
}

}  // namespace sdpa
