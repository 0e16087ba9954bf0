#include "bench/analysis/recommendation.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "bench/analysis/cache_formats.h"
#include "bench/analysis/routes.h"
#include "bench/base/numbers.h"

namespace sdpa {
namespace {

using Parts = std::map<std::size_t, std::int64_t>;

// On one case. Either is null where there is no such time.
struct Choice {
  const Entry* today = nullptr;
  const Entry* best = nullptr;
  const Entry* out_of_reach = nullptr;  // faster still, but no call from PyTorch can get to it

  bool changes() const { return best != today; }
};

// For a captured program, the advice is what `use` can carry out.
Choice choice_of(const Analysis& analysis, const RankedCase& ranked) {
  Choice choice{ranked.find(analysis.today.value())};
  if (choice.today && !choice.today->ranked()) choice.today = nullptr;
  choice.best = choice.today;
  for (const Entry& entry : ranked.entries) {
    if (!entry.ranked() || !entry.is_exact()) continue;
    if (choice.today &&
        (entry.conditions != choice.today->conditions || !is_clearly_faster(entry, *choice.today)))
      continue;
    const bool is_out_of_reach = analysis.run.measure.caller == Caller::pytorch &&
                                 !is_quantised(entry.result->problem) &&
                                 !why_not_routed(analysis, entry).empty();
    const Entry*& best = is_out_of_reach ? choice.out_of_reach : choice.best;
    if (!best || entry.call_us() < best->call_us()) best = &entry;
  }
  if (choice.out_of_reach && choice.best && !is_clearly_faster(*choice.out_of_reach, *choice.best))
    choice.out_of_reach = nullptr;
  return choice;
}

bool ran_folded(const Entry* entry) { return entry && is_folded(*entry->result); }

// Folding is the caller's work, so a backend's name alone would not give its time.
std::string name_with_form(const Analysis& analysis, std::size_t backend,
                           const std::vector<Choice>& choices, const Entry* Choice::* side) {
  const bool folds = std::ranges::any_of(choices, [&](const Choice& choice) {
    return ran_folded(choice.*side) && (choice.*side)->backend == backend;
  });
  return analysis.backends[backend].name + (folds ? " with folded heads" : "");
}

std::vector<std::size_t> commonest_first(const std::map<std::size_t, std::size_t>& counts) {
  std::vector<std::size_t> backends;
  backends.reserve(counts.size());
  for (const auto& [backend, count] : counts) backends.push_back(backend);
  std::ranges::stable_sort(backends, std::greater(), [&](std::size_t b) { return counts.at(b); });
  return backends;
}

Gain gain_of(Gain gain, const std::vector<Parts>& units, const std::vector<Choice>& choices) {
  std::map<std::size_t, std::size_t> cases;
  for (const Parts& parts : units) {
    Saving saving;
    bool is_whole = true;
    for (const auto& [index, calls] : parts) {
      const Entry* today = choices[index].today;
      const Entry* best = choices[index].best;
      if (best) ++cases[best->backend];
      is_whole = is_whole && today;
      if (!today || !best) continue;
      saving.today_us += calls * today->call_us();
      saving.best_us += calls * best->call_us();
    }
    if (is_whole) gain.savings.push_back(saving);
  }
  gain.backends = commonest_first(cases);
  return gain;
}

// Such as "int8/token". Empty where nothing is quantised.
std::string formats_among(const Analysis& analysis, const Parts& parts) {
  std::set<std::string> names;
  for (const auto& [index, calls] : parts) {
    const Case& c = analysis.cases[index].any().problem;
    if (is_quantised(c)) names.insert(format_name(c));
  }
  return listing({names.begin(), names.end()});
}

// Of its part of each step that it belongs to, or else of each of its cases. A program has one
// format of cache, so no mean is taken over several.
std::vector<Gain> sweep_gains(const Analysis& analysis, const Sweep& sweep,
                              const std::vector<Choice>& choices) {
  std::map<std::size_t, std::int64_t> counted;
  for (const SweepCase& c : sweep.cases) {
    if (c.calls) counted[c.index] = *c.calls;
  }
  std::vector<Parts> units;
  for (const Total& total : analysis.totals) {
    if (counted.empty() || (!total.is_program && total.name != sweep.name)) continue;
    Parts parts;
    for (const auto& [index, calls] : total.parts) {
      if (counted.contains(index)) parts[index] = std::min(calls, counted.at(index));
    }
    if (!parts.empty()) units.push_back(std::move(parts));
  }
  const bool is_per_step = !units.empty();
  for (const SweepCase& c : sweep.cases) {
    if (!is_per_step) units.push_back({{c.index, 1}});
  }
  std::map<std::string, std::vector<Parts>> by_format;
  for (const Parts& parts : units) by_format[formats_among(analysis, parts)].push_back(parts);
  std::vector<Gain> gains;
  for (const auto& [format, own] : by_format) {
    const bool is_named = by_format.size() > 1 && !format.empty();
    const std::string label = sweep.name + (is_named ? " " + format : "");
    gains.push_back(gain_of({.label = label, .is_per_step = is_per_step}, own, choices));
  }
  return gains;
}

std::string headline_for(const Analysis& analysis, const std::string& today,
                         const std::vector<Choice>& choices, const Gain* whole,
                         bool has_quantised) {
  std::map<std::size_t, std::size_t> cases;
  std::vector<double> ratios;
  std::size_t compared = 0;
  bool has_rival = false;
  for (const Choice& choice : choices) {
    if (!choice.today) continue;
    ++compared;
    has_rival = has_rival || choice.today->has_rival;
    if (!choice.changes()) continue;
    ++cases[choice.best->backend];
    ratios.push_back(choice.today->call_us() / choice.best->call_us());
  }
  if (!has_rival) return fmt::format("No backend has a time to set against that of {}.", today);
  if (ratios.empty()) {
    const bool is_outdone = std::ranges::any_of(choices, &Choice::out_of_reach);
    return fmt::format("Keep {}: no exact backend {}is clearly faster.", today,
                       is_outdone ? "that PyTorch can call " : "");
  }
  Words names;
  for (const std::size_t backend : commonest_first(cases))
    names.push_back(name_with_form(analysis, backend, choices, &Choice::best));
  const std::string use = fmt::format("Use {} in place of {}", listing(names, 3), today);
  const char* format = " on the same format of cache";
  if (whole && whole->savings.size() == 1) {
    const Saving& saving = whole->savings[0];
    return fmt::format("{}: {} as fast{}, which saves {} per {}.", use, ratio_text(saving.ratio()),
                       has_quantised ? format : "", time_text(saving.saved_us()),
                       whole->is_per_step ? "step" : "call");
  }
  const auto [least, most] = std::ranges::minmax(ratios);
  return fmt::format("{} in {} of {}: {}{} as fast{}.", use, ratios.size(),
                     quantity(compared, "case"), ratio_text(least),
                     ratios.size() > 1 ? " to " + ratio_text(most) : "",
                     has_quantised ? format : " there");
}

void add_remarks(const Analysis& analysis, const std::string& today,
                 const std::vector<Choice>& choices, Recommendation& recommendation) {
  std::size_t without_today = 0;
  std::size_t other_calls = 0;
  // The count of cases, by a backend and what keeps calls from it.
  using Obstacles = std::map<std::pair<std::string, std::string>, std::size_t>;
  Obstacles unrouted;
  Obstacles faster_still;
  for (const Choice& choice : choices) {
    if (const Entry* entry = choice.out_of_reach)
      ++faster_still[{entry->result->backend, why_not_routed(analysis, *entry)}];
    if (!choice.changes()) continue;
    without_today += choice.today ? 0 : 1;
    const Result& result = *choice.best->result;
    if (is_quantised(result.problem)) continue;
    if (const std::string why = why_not_routed(analysis, *choice.best); !why.empty()) {
      ++unrouted[{result.backend, why}];
    } else if (!is_pytorch_call(*choice.best)) {
      ++other_calls;
    } else {
      recommendation.has_routes = true;
    }
  }
  Words& remarks = recommendation.remarks;
  if (without_today > 0) {
    remarks.push_back(fmt::format("The gains leave out {} where {} has no verified time.",
                                  quantity(without_today, "case"), today));
  }
  if (const auto folded = std::ranges::count_if(choices, ran_folded, &Choice::today); folded > 0) {
    remarks.push_back(fmt::format(
        "In {}, {} was given a key head's query heads as rows. If your call does not fold them, it "
        "is slower than that: to time it, set the backend's option form.",
        quantity(folded, "case"), today));
  }
  const auto dequantises = [](const Entry* e) { return e && is_dequantised(*e->result); };
  if (const auto cases = std::ranges::count_if(choices, dequantises, &Choice::today); cases > 0) {
    remarks.push_back(fmt::format("In {}, the time of {} includes dequantising the cache.",
                                  quantity(cases, "case"), today));
  }
  for (const auto& [obstacle, cases] : unrouted) {
    remarks.push_back(
        fmt::format("sdpa_bench.use cannot send calls to {}, so it lacks that gain in {}: {}.",
                    obstacle.first, quantity(cases, "case"), obstacle.second));
  }
  for (const auto& [obstacle, cases] : faster_still) {
    remarks.push_back(
        fmt::format("By itself {} is faster in {}, but sdpa_bench.use cannot send calls to it: {}.",
                    obstacle.first, quantity(cases, "case"), obstacle.second));
  }
  if (other_calls > 0) {
    remarks.push_back(
        fmt::format("In {}, scaled_dot_product_attention cannot make the call, so "
                    "sdpa_bench.use gains nothing there.",
                    quantity(other_calls, "case")));
  }
  if (recommendation.has_routes && analysis.run.measure.caller == Caller::harness) {
    remarks.emplace_back(
        "These are the kernels' own times. To predict a model's, run what sdpa_bench.capture "
        "writes.");
  }
}

}  // namespace

double Gain::mean_ratio() const {
  double logs = 0;
  for (const Saving& saving : savings) logs += std::log(saving.ratio());
  return std::exp(logs / savings.size());
}

std::optional<Recommendation> recommendation_of(const Analysis& analysis) {
  if (!analysis.today || analysis.run.threshold || !analysis.run.parts.empty()) return {};
  std::vector<Choice> choices;
  choices.reserve(analysis.cases.size());
  for (const RankedCase& ranked : analysis.cases) choices.push_back(choice_of(analysis, ranked));
  if (std::ranges::none_of(choices, &Choice::today)) return {};

  Recommendation recommendation;
  recommendation.has_quantised = std::ranges::any_of(
      analysis.cases, [](const RankedCase& c) { return is_quantised(c.any().problem); });
  std::vector<Gain>& gains = recommendation.gains;
  for (const Sweep& sweep : analysis.sweeps)
    std::ranges::move(sweep_gains(analysis, sweep, choices), std::back_inserter(gains));
  std::optional<Gain> whole;
  if (gains.size() == 1 && gains[0].savings.size() == 1 &&
      (choices.size() == 1 || (gains[0].is_per_step && analysis.totals.size() == 1 &&
                               analysis.totals[0].parts.size() == choices.size())))
    whole = gains[0];
  for (const Total& total : analysis.totals) {
    if (!total.is_program || analysis.sweeps.size() == 1) continue;
    gains.push_back(gain_of({.label = "all calls of " + total.label, .is_per_step = true},
                            {total.parts}, choices));
    if (total.parts.size() == choices.size()) whole = gains.back();
  }
  const std::string& today = analysis.backends[*analysis.today].name;
  recommendation.headline =
      headline_for(analysis, name_with_form(analysis, *analysis.today, choices, &Choice::today),
                   choices, whole ? &*whole : nullptr, recommendation.has_quantised);
  add_remarks(analysis, today, choices, recommendation);
  return recommendation;
}

}  // namespace sdpa
