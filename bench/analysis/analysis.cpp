#include "bench/analysis/analysis.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <unordered_map>

#include "bench/base/numbers.h"
#include "bench/problem/axes.h"
#include "bench/results/conditions.h"
#include "bench/results/pairing.h"

namespace sdpa {
namespace {

using Index = std::unordered_map<std::string, std::size_t>;

// The place in `items` of the one with this key, which is added if it is new.
template <class T>
std::size_t place_of(const std::string& key, Index& index, std::vector<T>& items) {
  const auto [found, is_new] = index.try_emplace(key, items.size());
  if (is_new) items.emplace_back();
  return found->second;
}

Entry entry_of(const Result& result, Analysis& analysis, Index& backends, Index& conditions) {
  Entry entry{.result = &result,
              .origin = &origin_of(analysis.run, result.backend),
              .backend = place_of(result.backend, backends, analysis.backends),
              .efficiency = efficiency_of(result, analysis.run)};
  analysis.backends[entry.backend].name = result.backend;
  entry.false_time = why_time_is_false(result, *entry.origin);
  if (entry.efficiency.tflops && entry.false_time.empty()) {
    const std::string text = conditions_of(*entry.origin, clock_of(result));
    entry.conditions = place_of(text, conditions, analysis.conditions);
    analysis.conditions[entry.conditions] = text;
    entry.place = Place::alone;
  }
  return entry;
}

std::optional<std::size_t> today_of(const Analysis& analysis) {
  const std::string& baseline = analysis.run.baseline;
  const auto found = std::ranges::find_if(analysis.backends, [&](const BackendInfo& info) {
    if (!baseline.empty()) return info.name == baseline;
    return info.use == "torch.auto" && info.options.empty() && analysis.run.parts.empty() &&
           !is_twin(analysis.run, info.name);
  });
  if (found == analysis.backends.end()) return {};
  return found - analysis.backends.begin();
}

// A backend's first cases also pay for what it does only once, so its cheapest new shape counts.
void charge_new_shapes(Analysis& analysis) {
  const auto counted = [](const Entry& entry) -> const Membership* {
    const auto& sweeps = entry.result->sweeps;
    const auto found = std::ranges::find_if(
        sweeps, [](const Membership& sweep) { return sweep.shapes && sweep.calls; });
    return found == sweeps.end() || !entry.ranked() ? nullptr : &*found;
  };
  std::vector<double> least_us(analysis.backends.size(), HUGE_VAL);
  for (const RankedCase& ranked : analysis.cases) {
    for (const Entry& entry : ranked.entries) {
      if (!counted(entry)) continue;
      const double extra_us = entry.result->first_call_us.value_or(0) - entry.median_us();
      least_us[entry.backend] = std::min(least_us[entry.backend], std::max(0.0, extra_us));
    }
  }
  for (RankedCase& ranked : analysis.cases) {
    for (Entry& entry : ranked.entries) {
      const Membership* sweep = counted(entry);
      if (!sweep) continue;
      entry.new_shape_us = least_us[entry.backend] *
                           std::min(1.0, 1.0 * sweep->shapes.value() / sweep->calls.value());
    }
  }
}

void gather_cases(Analysis& analysis) {
  Index backends;
  Index conditions;
  Index cases;
  for (const BackendInfo& info : analysis.run.backends) {
    const std::size_t place = place_of(info.name, backends, analysis.backends);
    analysis.backends[place] = info;
  }
  for (const Result& result : analysis.run.results) {
    const std::size_t place = place_of(result.id, cases, analysis.cases);
    analysis.cases[place].entries.push_back(entry_of(result, analysis, backends, conditions));
  }
  analysis.today = today_of(analysis);
  for (RankedCase& ranked : analysis.cases) {
    Case shown = ranked.any().problem;
    shown.mask_mod.function = std::filesystem::path(shown.mask_mod.function).filename();
    for (const Axis& axis : axes()) ranked.axes.push_back(axis.text(shown));
    rank(ranked, analysis.today);
  }
}

void gather_sweeps(Analysis& analysis) {
  Index sweeps;
  for (std::size_t i = 0; i < analysis.cases.size(); ++i) {
    for (const Entry& entry : analysis.cases[i].entries) {
      for (const Membership& membership : entry.result->sweeps) {
        const std::size_t place = place_of(membership.sweep, sweeps, analysis.sweeps);
        Sweep& sweep = analysis.sweeps[place];
        if (!sweep.cases.empty() && sweep.cases.back().index == i) continue;
        sweep.name = membership.sweep;
        sweep.cases.push_back({i, membership.calls});
      }
    }
  }
}

bool mixes_formats(const Analysis& analysis, const Sweep& sweep) {
  const auto format_of = [&](const SweepCase& each) {
    const Case& c = analysis.cases[each.index].any().problem;
    return is_quantised(c) ? std::optional(std::pair(kv_dtype_of(c), kv_scale_of(c)))
                           : std::nullopt;
  };
  return std::ranges::adjacent_find(sweep.cases, std::not_equal_to(), format_of) !=
         sweep.cases.end();
}

// The metric that most of the sweep's cases are limited in. Compute's votes count double, since a
// sweep over lengths often starts with cases too short to reach it.
Metric metric_of(const Analysis& analysis, const Sweep& sweep) {
  // A smaller format has fewer bytes to read, so its GB/s can be lower though it is faster.
  if (mixes_formats(analysis, sweep)) return Metric::time;
  std::map<Bound, int> cases;
  for (const SweepCase& c : sweep.cases) {
    const Entry& entry = analysis.cases[c.index].entries.front();
    // For a run without peaks.
    const Bound guess = is_compute_intense(*entry.result) ? Bound::compute : Bound::memory;
    if (entry.ranked()) ++cases[entry.efficiency.roof ? entry.efficiency.roof->bound : guess];
  }
  const int bandwidth = cases[Bound::memory] + cases[Bound::cache];
  if (2 * cases[Bound::compute] >= std::max(bandwidth, cases[Bound::launch])) return Metric::tflops;
  return bandwidth >= cases[Bound::launch] ? Metric::bandwidth : Metric::time;
}

// A virtual machine does not see its neighbours, but its times show them.
std::string busy_host_of(const Run& run) {
  constexpr double kBusyShare = 0.25;
  constexpr std::size_t kFewestNoisy = 6;
  std::size_t timed = 0;
  std::size_t noisy = 0;
  double load = 0;
  for (const Result& result : run.results) {
    if (!has_time(result)) continue;
    ++timed;
    noisy += std::ranges::count(result.cautions, Caution::kNoisy, &Caution::kind);
    load += result.time->other_load.value_or(0);
  }
  const std::string effect = noisy == 0 ? "Times may be too long."
                                        : fmt::format(
                                              "{} of {} times are less precise than was asked, and "
                                              "more cases than usual end in a tie.",
                                              noisy, timed);
  if (load > kBusyShare * timed) {
    return fmt::format("The host was busy: others took {:.0f}% of its processors. {}",
                       100 * load / timed, effect);
  }
  return noisy >= kFewestNoisy && 4 * noisy >= timed ? "The host was busy or unsteady: " + effect
                                                     : "";
}

}  // namespace

std::string conditions_of(const Run& run, const std::string& timer) {
  const Measure& measure = run.measure;
  Words parts{timer + " timer", fmt::format("{} cache", name_of(measure.cache)),
              fmt::format("{} load", name_of(measure.load))};
  if (measure.launch != Launch::eager) {
    parts.push_back(fmt::format("{} launch", name_of(measure.launch)));
  }
  if (measure.cache == Cache::model) {
    parts[1] +=
        fmt::format(" ({}{})", measure.traffic > 0 ? bytes_text(measure.traffic) + ", " : "",
                    name_of(measure.kv_cache));
  }
  if (measure.caller == Caller::pytorch) parts.emplace_back("in PyTorch");
  if (!is_cuda(run)) parts.push_back(quantity(measure.threads, "thread"));
  return join(parts, ", ");
}

Timer timer_used(const Run& run) {
  const auto by = [&](Timer timer) {
    return std::ranges::any_of(run.results, [&](const Result& result) {
      return result.time && result.time->timer == name_of(timer);
    });
  };
  return by(Timer::events) && !by(Timer::cupti) ? Timer::events : run.measure.timer;
}

double Entry::spread() const {
  const auto [low, high] = result->time->ci_us;
  return std::max(high - median_us(), median_us() - low) / median_us();
}

std::optional<ErrorSummary> Entry::worst_error() const {
  std::optional<ErrorSummary> worst = result->error;
  for (const auto& [name, error] : result->gradient_errors) {
    if (!worst || std::isnan(error.relative) || error.relative > worst->relative) worst = error;
  }
  return worst;
}

const Entry* RankedCase::find(std::size_t backend) const {
  const auto found = std::ranges::find(entries, backend, &Entry::backend);
  return found == entries.end() ? nullptr : &*found;
}

bool Analysis::is_verified() const {
  return std::ranges::count(run.results, Status::ok, &Result::status) > 0 &&
         std::ranges::none_of(findings, &Finding::is_fault);
}

Words Analysis::names_of(const std::vector<std::size_t>& some_backends) const {
  Words names;
  for (const std::size_t backend : some_backends) names.push_back(backends[backend].name);
  return names;
}

Analysis::Analysis(const Run& run, GateFinding gate_finding)
    : run(run), busy_host(busy_host_of(run)) {
  gather_cases(*this);
  charge_new_shapes(*this);
  timed = std::ranges::any_of(run.results, has_time) ||
          std::ranges::count(run.results, Status::ok, &Result::status) == 0;
  gather_sweeps(*this);
  for (Sweep& sweep : sweeps) {
    label_cases(*this, sweep);
    sweep.metric = metric_of(*this, sweep);
    sweep.standings = standings_of(*this, sweep);
    sweep.refusals = refusals_of(*this, sweep);
  }
  totals = totals_of(*this);
  feature_costs = feature_costs_of(*this);
  findings = findings_of(*this, gate_finding);
}

}  // namespace sdpa
