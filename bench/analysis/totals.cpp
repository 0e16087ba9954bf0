// The attention time of a whole model, or of a captured program.
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <unordered_map>

#include "bench/analysis/analysis.h"
#include "bench/analysis/cache_formats.h"
#include "bench/base/numbers.h"
#include "bench/problem/axes.h"

namespace sdpa {
namespace {

// By place in Analysis::cases. Empty where the run lacks a part, as after a filter.
using Calls = std::map<std::size_t, std::int64_t>;
using Places = std::unordered_map<std::string_view, std::size_t>;

Calls calls_of(const WholeStep& step, const Places& places) {
  Calls calls;
  for (const WholeStep::Part& part : step.parts) {
    const auto found = places.find(part.id);
    if (found == places.end()) return {};
    calls[found->second] += part.calls;
  }
  return calls;
}

double tokens_of(const Case& c) {
  if (c.lengths.empty()) return 1.0 * c.batch * c.seq_q;
  double tokens = 0;
  for (const Lengths& lengths : c.lengths) tokens += lengths.seq_q;
  return tokens;
}

// What keeps a model's layer from seeing all keys, such as "window=128".
Words limits_of(const Case& c) {
  Words terms;
  for (const char* name : {"window", "window_left", "window_right", "attention_chunk", "topk"}) {
    const Axis& axis = *find_axis(name);
    if (!is_default(axis, c)) terms.push_back(fmt::format("{}={}", name, axis.text(c)));
  }
  return terms;
}

std::string name_in_step(const Result& result, const WholeStep& step) {
  if (result.problem.model.empty()) return result.id;
  Words parts;
  for (const WholeStep::Part& part : step.parts) {
    if (part.id == result.id && !part.name.empty()) parts.push_back(part.name);
  }
  Words terms = limits_of(result.problem);
  if (!parts.empty()) terms.insert(terms.begin(), listing(parts) + " layers");
  return terms.empty() ? "full layers" : join(terms, " ");
}

// None unless the backend has a time for every part.
std::optional<StepTime> time_of(const Analysis& analysis, const WholeStep& step, const Calls& calls,
                                std::size_t backend) {
  StepTime time{backend};
  double largest_us = 0;
  for (const auto& [index, count] : calls) {
    const Entry* entry = analysis.cases[index].find(backend);
    if (!entry || !entry->ranked()) return {};
    const double us = count * entry->call_us();
    time.us += us;
    for (const int side : {0, 1})
      time.ci_us.at(side) += count * (entry->result->time->ci_us.at(side) + entry->new_shape_us);
    time.conditions = entry->conditions;
    time.is_exact = time.is_exact && entry->is_exact();
    if (us <= largest_us || calls.size() == 1) continue;
    largest_us = us;
    time.largest_part = name_in_step(*entry->result, step);
  }
  time.largest_share = largest_us / time.us;
  return time;
}

Total total_of(const Analysis& analysis, const WholeStep& step, const Calls& calls) {
  Total total{.parts = calls};
  std::set<double> tokens;
  for (const auto& [index, count] : calls) {
    const Case& c = analysis.cases[index].any().problem;
    total.calls += count;
    total.is_program = c.model.empty();
    tokens.insert(tokens_of(c));
  }
  // A program's calls may span any number of steps of its model.
  if (!total.is_program && tokens.size() == 1) total.tokens = *tokens.begin();
  for (std::size_t backend = 0; backend < analysis.backends.size(); ++backend) {
    if (auto time = time_of(analysis, step, calls, backend))
      total.times.push_back(std::move(*time));
  }
  std::ranges::stable_sort(total.times, {}, [](const StepTime& time) {
    return std::tuple(time.conditions, !time.is_exact, time.us);
  });
  return total;
}

Standing standing_of(const Analysis& analysis, const Total& total) {
  const StepTime& best = total.times.front();
  Standing standing;
  for (const StepTime& time : total.times) {
    if (best.is_exact && !time.is_exact) continue;
    const Ratio ratio = with_process_noise(
        {time.us / best.us, {time.ci_us[0] / best.ci_us[1], time.ci_us[1] / best.ci_us[0]}},
        analysis.run, best.us / total.calls, std::max(analysis.run.measure.sessions, 1));
    if (!is_slower(ratio)) {
      standing.winners.push_back(time.backend);
    } else if (standing.margin.empty() || time.backend == analysis.today) {
      standing.margin = fmt::format("{} as fast as {}", ratio_text(ratio.value),
                                    analysis.backends[time.backend].name);
    }
  }
  standing.headline = headline_of(analysis, standing);
  if (standing.winners.size() == 1 && standing.margin.empty()) {
    standing.margin = fmt::format("the only {}backend that ran every call",
                                  total.times.size() > 1 ? "exact " : "");
  }
  standing.detail = fmt::format("{} for {}.", time_text(best.us), quantity(total.calls, "call"));
  return standing;
}

// The case whose axes name the step: for a model, its layer that sees the most. An
// encoder or a tower may have one length in all steps, so the text names them.
std::size_t representative(const Analysis& analysis, const WholeStep& step, const Places& places) {
  const auto is_full = [&](const WholeStep::Part& part) {
    const Case& c = analysis.cases[places.at(part.id)].any().problem;
    const bool is_text = part.name.empty() || part.name == kDecoder || part.name == "text";
    return c.model.empty() || (is_text && limits_of(c).empty());
  };
  const auto full = std::ranges::find_if(step.parts, is_full);
  return places.at((full == step.parts.end() ? step.parts.front() : *full).id);
}

// A program's layers may differ in their caches. But formats that were listed to be compared must
// not pass for such layers unseen.
std::string mixed_formats_text(const Analysis& analysis, const Calls& calls) {
  Words names;
  bool has_codes = false;
  for (const auto& [index, count] : calls) {
    const Case& c = analysis.cases[index].any().problem;
    has_codes = has_codes || is_quantised(c);
    if (std::ranges::count(names, format_name(c)) == 0) names.push_back(format_name(c));
  }
  return has_codes && names.size() > 1 ? " (summed over " + listing(names) + " caches)" : "";
}

}  // namespace

std::vector<Total> totals_of(const Analysis& analysis) {
  Places places;
  for (const RankedCase& ranked : analysis.cases) places.emplace(ranked.any().id, places.size());

  std::vector<Total> totals;
  const std::vector<WholeStep>& steps = analysis.run.steps;
  for (auto step = steps.begin(); step != steps.end();) {
    Sweep namesakes{step->name};
    const std::size_t first = totals.size();
    std::set<Calls> seen;
    for (; step != steps.end() && step->name == namesakes.name; ++step) {
      const Calls calls = calls_of(*step, places);
      // A swept key without effect, as kv_scale is on an unquantised cache, repeats a step.
      if (calls.empty() || !seen.insert(calls).second) continue;
      totals.emplace_back(total_of(analysis, *step, calls)).name = step->name;
      namesakes.cases.push_back({representative(analysis, *step, places)});
    }
    if (namesakes.cases.empty()) continue;
    label_cases(analysis, namesakes);
    for (std::size_t i = 0; i < namesakes.cases.size(); ++i) {
      const std::string& label = namesakes.cases[i].label;
      Total& total = totals[first + i];
      total.label = namesakes.name + (label.empty() ? "" : " " + label) +
                    mixed_formats_text(analysis, total.parts);
    }
  }
  std::erase_if(totals, [](const Total& total) { return total.times.empty(); });
  for (Total& total : totals) {
    if (total.is_program && analysis.conditions.size() < 2)
      total.standing = standing_of(analysis, total);
  }
  return totals;
}

}  // namespace sdpa
