#include "bench/results/failure_groups.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <map>
#include <set>

#include "bench/problem/axes.h"

namespace sdpa {
namespace {

constexpr std::size_t kMostGroups = 3;
constexpr std::size_t kMostProperties = 3;  // of one group

struct Property {
  std::string text;
  std::function<bool(const Case&)> holds;
};

using Indices = std::vector<std::size_t>;

template <class Holds>
bool in_some_entry(const Case& c, const Holds& holds) {
  return c.lengths.empty() ? holds(Lengths{c.seq_q, c.seq_kv})
                           : std::ranges::any_of(c.lengths, holds);
}

Property of_lengths(std::string text, const std::function<bool(Lengths)>& holds) {
  return {std::move(text), [=](const Case& c) { return in_some_entry(c, holds); }};
}

std::vector<Property> relations() {
  std::vector<Property> all{
      {"gradients", [](const Case& c) { return c.pass != Pass::forward; }},
      {"a 16-bit dtype", [](const Case& c) { return size_of(c.dtype) == 2; }},
      {"batch > 1", [](const Case& c) { return c.batch > 1; }},
      {"kv_heads < heads", [](const Case& c) { return c.kv_heads < c.heads; }},
      {"1 < kv_heads < heads",
       [](const Case& c) { return c.kv_heads > 1 && c.kv_heads < c.heads; }},
      {"kv_heads > 1", [](const Case& c) { return c.kv_heads > 1; }},
      {"head_dim ≠ head_dim_v", [](const Case& c) { return c.head_dim != c.head_dim_v; }},
      {"scale ≤ 0", [](const Case& c) { return scale_of(c) <= 0; }},
      {"an additive mask",
       [](const Case& c) {
         return c.mask != MaskKind::none && mask_dtype_of(c) != DType::boolean;
       }},
      {"batch × heads > 65535", [](const Case& c) { return c.batch * c.heads > 65535; }},
      of_lengths("seq_q ≠ seq_kv", [](Lengths l) { return l.seq_q != l.seq_kv; }),
      of_lengths("seq_q < seq_kv", [](Lengths l) { return l.seq_q < l.seq_kv; }),
      of_lengths("seq_q > seq_kv", [](Lengths l) { return l.seq_q > l.seq_kv; }),
      of_lengths("an entry without queries", [](Lengths l) { return l.seq_q == 0; }),
      of_lengths("an entry without keys", [](Lengths l) { return l.seq_kv == 0; })};
  for (const std::int64_t size : {64, 128, 32, 16, 8, 256}) {
    all.insert(all.end(), {of_lengths(fmt::format("seq_kv no multiple of {}", size),
                                      [=](Lengths l) { return l.seq_kv % size != 0; }),
                           of_lengths(fmt::format("seq_q no multiple of {}", size),
                                      [=](Lengths l) { return l.seq_q % size != 0; }),
                           {fmt::format("head_dim no multiple of {}", size),
                            [=](const Case& c) { return c.head_dim % size != 0; }}});
  }
  for (const std::int64_t size : {1, 16, 64, 128, 256, 1024, 4096, 16384}) {
    all.insert(
        all.end(),
        {{fmt::format("seq_kv > {}", size), [=](const Case& c) { return c.seq_kv > size; }},
         {fmt::format("seq_q > {}", size), [=](const Case& c) { return c.seq_q > size; }},
         {fmt::format("head_dim > {}", size), [=](const Case& c) { return c.head_dim > size; }}});
  }
  return all;
}

// What formats have in common. The axis kv_scale does not say it, as its default depends on the
// type.
std::vector<Property> kinds_of_format(const Run& run, const Indices& failures) {
  const auto has_integers = [](const Case& c) { return is_integer(kv_dtype_of(c)); };
  std::vector<Property> all{
      {"a quantised cache", [](const Case& c) { return is_quantised(c); }},
      {"an integer cache", has_integers},
      {"an fp8 cache", [=](const Case& c) { return is_quantised(c) && !has_integers(c); }},
      {"scales for each key", has_key_scales}};
  std::set<std::string> scales;
  for (const std::size_t i : failures) scales.insert(kv_scale_name(run.results[i].problem));
  scales.erase("");
  for (const std::string& scale : scales)
    all.push_back({"kv_scale=" + scale, [=](const Case& c) { return kv_scale_name(c) == scale; }});
  return all;
}

// Of two that do equally well the earlier is taken, so the plainer come first.
std::vector<Property> properties_of(const Run& run, const Indices& failures) {
  std::vector<Property> set;
  std::vector<Property> equal;
  for (const Axis& axis : axes()) {
    if (axis.name == "kv_scale") continue;
    const bool is_size = axis.type == Axis::Type::integer && axis.words.empty();
    std::set<std::string> values;
    for (const std::size_t i : failures) values.insert(axis.text(run.results[i].problem));
    for (const std::string& value : values) {
      const bool is_detail = axis.name.starts_with("mask_") && value == axis.words.front();
      if (is_detail || (axis.type == Axis::Type::list && value != axis.words.front())) continue;
      equal.push_back({fmt::format("{}={}", axis.name, value),
                       [&axis, value](const Case& c) { return axis.text(c) == value; }});
    }
    const bool is_switch =
        !is_size && (axis.type != Axis::Type::word || axis.words.front() == "none");
    if (is_size || axis.name == "dtype" || axis.name == "kv_dtype" || axis.name == "pass") continue;
    // One value says more than "any but the default" does.
    values.erase(axis.text({}));
    if (values.size() < 2 && axis.type == Axis::Type::word) continue;
    set.push_back({is_switch && axis.name != "scale"
                       ? std::string(axis.name)
                       : fmt::format("{} ≠ {}", axis.name, axis.text({})),
                   [&axis](const Case& c) { return !is_default(axis, c); }});
  }
  std::ranges::move(relations(), std::back_inserter(set));
  std::ranges::move(equal, std::back_inserter(set));
  std::ranges::move(kinds_of_format(run, failures), std::back_inserter(set));
  return set;
}

Indices having(const Run& run, Indices indices, const Property& property) {
  std::erase_if(indices, [&](std::size_t i) { return !property.holds(run.results[i].problem); });
  return indices;
}

// Taking in all failures counts for more than leaving out all that is sound.
double merit_of(double failures, double sound) {
  return failures > 0 ? failures * failures * failures / (failures + sound) : 0;
}

FailureGroup best_group(const Run& run, Indices failures, Indices sound) {
  constexpr double kLeastGain = 1.05;
  const std::vector<Property> properties = properties_of(run, failures);
  std::vector<std::string> shared;
  while (shared.size() < kMostProperties && !sound.empty()) {
    const Property* best = nullptr;
    double most = kLeastGain * merit_of(failures.size(), sound.size());
    for (const Property& property : properties) {
      const std::size_t left = having(run, sound, property).size();
      const double merit = merit_of(having(run, failures, property).size(), left);
      // Among so many properties, some tell a few cases from a few others by chance.
      const bool is_telling =
          shared.empty() || left == 0 || (2 * left <= sound.size() && sound.size() - left >= 5);
      if (merit <= most || !is_telling) continue;
      most = merit;
      best = &property;
    }
    if (!best) break;
    shared.push_back(best->text);
    failures = having(run, failures, *best);
    sound = having(run, sound, *best);
  }
  return {shared, failures, sound.size()};
}

void find_cause(const Run& run, FailureGroup& group) {
  std::map<std::string, Indices> by_cause;
  for (const std::size_t i : group.failures) by_cause[run.results[i].likely_cause].push_back(i);
  by_cause.erase("");
  group.example = group.failures.front();
  for (const auto& [cause, failures] : by_cause) {
    // One that fits a few of many is chance.
    if (failures.size() <= group.explained || 4 * failures.size() < group.failures.size()) continue;
    group.likely_cause = cause;
    group.explained = failures.size();
    group.example = failures.front();
  }
}

}  // namespace

std::vector<FailureGroup> failure_groups(const Run& run, const std::string& backend,
                                         Status status) {
  // A larger run's failures stay one group, since every value of every axis is tried on each
  // result.
  constexpr std::size_t kMostResults = 2000;
  Indices failures;
  Indices sound;
  for (std::size_t i = 0; i < run.results.size(); ++i) {
    const Result& result = run.results[i];
    if (result.backend != backend) continue;
    if (result.status == status && !result.expected) failures.push_back(i);
    if (result.status == Status::ok) sound.push_back(i);
  }
  std::ranges::stable_sort(failures, {}, [&](std::size_t i) { return run.results[i].dense_flops; });
  const bool is_too_large = sound.size() + failures.size() > kMostResults;
  std::vector<FailureGroup> groups;
  while (!failures.empty()) {
    const bool is_last = groups.size() + 1 == kMostGroups;
    FailureGroup group =
        is_too_large ? FailureGroup{{}, failures, sound.size()} : best_group(run, failures, sound);
    if (is_last && group.failures.size() < failures.size()) group = {{}, failures, sound.size()};
    const std::set<std::size_t> taken(group.failures.begin(), group.failures.end());
    std::erase_if(failures, [&](std::size_t i) { return taken.contains(i); });
    find_cause(run, group);
    groups.push_back(std::move(group));
  }
  return groups;
}

}  // namespace sdpa
