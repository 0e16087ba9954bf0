#include "bench/analysis/cache_formats.h"

#include <fmt/core.h>

#include <algorithm>
#include <tuple>
#include <unordered_map>
#include <unordered_set>

#include "bench/problem/axes.h"
#include "bench/problem/flops.h"
#include "bench/problem/layout.h"
#include "bench/results/conditions.h"
#include "bench/results/merge.h"
#include "bench/results/pairing.h"

namespace sdpa {
namespace {

// `check` and random sweeps have hundreds of shapes with one format each, which compare nothing.
constexpr std::ptrdiff_t kMostLoneFormats = 24;
// An interval that reaches further from 1 could hide a difference that anyone would act on.
constexpr double kWidestNoise = 4.0 / 3;

const Case& problem_of(const RankedCase* ranked) { return ranked->any().problem; }

struct ShapeInFormats {
  Case plain;
  std::vector<const RankedCase*> cases;  // the unquantised one first
};

// Under `dtype: fp8_e4m3` it is the first of these types that the run has the shape in.
Case plain_twin(Case c, const std::unordered_set<std::string>& plain_ids) {
  c.kv_dtype.reset();
  c.kv_scale.reset();
  if (!is_quantised(c.dtype)) return c;
  const DType output = output_dtype_of(c);
  for (const DType dtype : {output, DType::fp16, DType::fp32}) {
    c.dtype = dtype;
    if (plain_ids.contains(id_of(c))) return c;
  }
  c.dtype = output;
  return c;
}

std::vector<ShapeInFormats> shapes_in_formats(const Analysis& analysis) {
  std::unordered_set<std::string> plain_ids;
  for (const RankedCase& ranked : analysis.cases) {
    if (!is_quantised(problem_of(&ranked))) plain_ids.insert(id_of(problem_of(&ranked)));
  }
  std::vector<ShapeInFormats> shapes;
  std::unordered_map<std::string, std::size_t> places;
  for (const RankedCase& ranked : analysis.cases) {
    const Case plain = plain_twin(problem_of(&ranked), plain_ids);
    const auto [place, is_new] = places.try_emplace(id_of(plain), shapes.size());
    if (is_new) shapes.push_back({plain});
    auto& cases = shapes[place->second].cases;
    cases.insert(is_quantised(problem_of(&ranked)) ? cases.end() : cases.begin(), &ranked);
  }
  std::erase_if(shapes, [](const auto& s) { return !is_quantised(problem_of(s.cases.back())); });
  const auto is_lone = [](const ShapeInFormats& shape) { return shape.cases.size() == 1; };
  if (std::ranges::count_if(shapes, is_lone) > kMostLoneFormats) std::erase_if(shapes, is_lone);
  return shapes;
}

// A paired run's old code is nothing that its user would run.
bool competes(const Analysis& analysis, const Entry& entry) {
  return entry.ranked() && !is_twin(analysis.run, entry.result->backend);
}

// A ranking sets one machine against another, but a format's gain must not be a machine's.
std::string device_and_conditions(const Analysis& analysis, const Entry& entry) {
  return fact_of(entry.origin->environment, "device") + ", " +
         analysis.conditions[entry.conditions];
}

Words settings_among(const Analysis& analysis, const std::vector<const RankedCase*>& cases) {
  Words settings;
  for (const RankedCase* ranked : cases) {
    for (const Entry& entry : ranked->entries) {
      if (!competes(analysis, entry)) continue;
      std::string setting = device_and_conditions(analysis, entry);
      if (std::ranges::count(settings, setting) == 0) settings.push_back(std::move(setting));
    }
  }
  return settings;
}

CacheFormat format_in(const Analysis& analysis, const RankedCase& ranked,
                      const std::string& setting) {
  const Case& c = problem_of(&ranked);
  CacheFormat format{&c, ranked.any().id, format_name(c), cache_bytes_per_token(c)};
  if (!is_quantised(c)) format.loss = 0;
  for (const Entry& entry : ranked.entries) {
    const Result& result = *entry.result;
    // It comes from the reference alone, so a wrong result has it too.
    if (!format.loss && result.error) format.loss = result.error->quantisation;
    if (result.status != Status::ok) continue;
    format.is_verified = true;
    if (!competes(analysis, entry) || device_and_conditions(analysis, entry) != setting) continue;
    const bool is_best = std::ranges::all_of(format.times, [&](const FormatTime& earlier) {
      return entry.median_us() < earlier.entry->median_us();
    });
    format.times.push_back({.entry = &entry, .is_best = is_best});
  }
  return format;
}

Pace pace_of(const Ratio& gain) {
  if (is_slower(gain)) return Pace::faster;
  if (is_slower(inverse(gain))) return Pace::slower;
  const bool is_narrow = gain.interval[0] > 1 / kWidestNoise && gain.interval[1] < kWidestNoise;
  return is_narrow ? Pace::within_noise : Pace::too_noisy;
}

// Of runs that are set side by side, the unquantised case may be in another.
bool is_same_backend(const Analysis& analysis, const Entry& a, const Entry& b) {
  return own_name(*a.origin, analysis.backends[a.backend]) ==
         own_name(*b.origin, analysis.backends[b.backend]);
}

Speedup speedup_between(const Analysis& analysis, const Entry& plain, const Entry& quantised) {
  const Ratio gain = ratio_of(plain, quantised);
  return {gain.value, gain.interval, pace_of(gain), &plain,
          !is_same_backend(analysis, plain, quantised)};
}

const Entry* same_backend_on(const Analysis& analysis, const CacheFormat& format,
                             const Entry& entry) {
  const Entry* namesake = nullptr;
  for (const FormatTime& time : format.times) {
    if (time.entry->backend == entry.backend) return time.entry;
    if (!namesake && is_same_backend(analysis, *time.entry, entry)) namesake = time.entry;
  }
  return namesake;
}

const Entry* missed_by(const Analysis& analysis, const Entry& best, const CacheFormat& format,
                       const RankedCase& ranked) {
  if (same_backend_on(analysis, format, best)) return nullptr;
  const auto found = std::ranges::find_if(ranked.entries, [&](const Entry& entry) {
    return entry.result->status != Status::ok && is_same_backend(analysis, entry, best);
  });
  return found == ranked.entries.end() ? nullptr : &*found;
}

void add_speedups(const Analysis& analysis, const ShapeInFormats& shape,
                  FormatComparison& comparison) {
  const CacheFormat& plain = comparison.formats.front();
  if (is_quantised(*plain.problem)) {
    comparison.shortfall = fmt::format(
        "The run lacks the {} cache of this shape. For speed-ups, add {}.", comparison.baseline,
        plain.problem->kv_dtype ? "default to kv_dtype" : comparison.baseline + " to dtype");
    return;
  }
  const bool has_exact = !plain.times.empty() && plain.times.front().entry->is_exact();
  if (!has_exact) {
    comparison.shortfall =
        fmt::format("No exact backend has a verified time on the {} cache.", comparison.baseline);
  }
  const Entry* best = has_exact ? plain.times.front().entry : nullptr;
  for (std::size_t i = 1; i < comparison.formats.size(); ++i) {
    CacheFormat& format = comparison.formats[i];
    if (best) format.missed = missed_by(analysis, *best, format, *shape.cases[i]);
    for (FormatTime& time : format.times) {
      if (best) time.speedup = speedup_between(analysis, *best, *time.entry);
      if (const Entry* own = same_backend_on(analysis, plain, *time.entry))
        time.own_speedup = speedup_between(analysis, *own, *time.entry);
    }
  }
}

LatentExcess latent_excess_of(const Case& c, const std::vector<Model>& models) {
  const auto model = std::ranges::find(models, c.model, &Model::name);
  if (model == models.end() || (has_latent_values(c) && c.inputs.empty()))
    return LatentExcess::none;
  for (const Layer& layer : model->layers) {
    if (layer.latent_dim == 0) continue;
    if (c.head_dim == layer.latent_dim && c.kv_heads == 1) return LatentExcess::counted_twice;
    if (c.head_dim == layer.geometry.head_dim) return LatentExcess::expanded;
  }
  return LatentExcess::none;
}

void add_limits(const Analysis& analysis, const Entry& quantised, FormatComparison& comparison) {
  for (const CacheFormat& format : comparison.formats) {
    for (const FormatTime& time : format.times)
      comparison.is_warm = comparison.is_warm || time.entry->origin->measure.cache == Cache::warm;
  }
  const Result& result = *quantised.result;
  comparison.has_one_saved_call =
      !result.problem.inputs.empty() &&
      std::ranges::any_of(result.sweeps, [](const Membership& s) { return s.calls > 1; });
  const std::vector<Model>& own = quantised.origin->models;
  comparison.latent_excess =
      latent_excess_of(result.problem, own.empty() ? analysis.run.models : own);
}

std::string label_in(const Analysis& analysis, const std::string& name,
                     const ShapeInFormats& shape) {
  const Sweep& sweep = *std::ranges::find(analysis.sweeps, name, &Sweep::name);
  const std::size_t first = shape.cases.front() - analysis.cases.data();
  const auto found = std::ranges::find(sweep.cases, first, &SweepCase::index);
  if (found == sweep.cases.end()) return name + " " + id_of(shape.plain);
  return sweep.cases.size() > shape.cases.size() ? name + " " + found->label : name;
}

void add_to_summary(const FormatComparison& comparison, const CacheFormat& format,
                    const FormatTime* time, FormatSummary& summary) {
  summary.bytes_per_token.push_back(format.bytes_per_token);
  if (format.loss) summary.losses.push_back(*format.loss);
  if (time && time->entry->result->error)
    summary.errors.push_back(time->entry->result->error->relative);
  if (time && is_dequantised(*time->entry->result)) ++summary.dequantised;
  if (!time || !time->speedup) {
    ++summary.uncompared;
    return;
  }
  const Speedup& speedup = *time->speedup;
  summary.speedups.push_back(speedup.value);
  ++summary.paces[speedup.pace];
  if (speedup.changes_backend)
    ++summary.changes_of_backend[{time->entry->result->backend, speedup.over->result->backend}];
  if (speedup.pace == Pace::slower && speedup.value < summary.slowest_speedup) {
    summary.slowest = &comparison;
    summary.slowest_speedup = speedup.value;
  }
}

}  // namespace

const char* name_of(Pace pace) {
  static const std::map<Pace, const char*> kNames{{Pace::faster, "faster"},
                                                  {Pace::within_noise, "within noise"},
                                                  {Pace::slower, "slower"},
                                                  {Pace::too_noisy, "too noisy"}};
  return kNames.at(pace);
}

std::string format_name(const Case& c) {
  if (!is_quantised(c)) return std::string(name_of(c.dtype));
  return fmt::format("{}/{}{}", name_of(kv_dtype_of(c)), kv_scale_name(c),
                     is_quantised(c.dtype) ? " with Q" : "");
}

bool has_times(const FormatComparison& comparison) {
  return std::ranges::any_of(comparison.formats, [](const auto& f) { return !f.times.empty(); });
}

std::vector<FormatComparison> format_comparisons_of(const Analysis& analysis) {
  const auto has_codes = [](const RankedCase& c) { return is_quantised(problem_of(&c)); };
  if (std::ranges::none_of(analysis.cases, has_codes)) return {};
  std::vector<FormatComparison> comparisons;
  std::unordered_set<std::string> all_settings;
  for (const ShapeInFormats& shape : shapes_in_formats(analysis)) {
    Words settings = settings_among(analysis, shape.cases);
    all_settings.insert(settings.begin(), settings.end());
    if (settings.empty()) settings.emplace_back();
    for (const std::string& setting : settings) {
      FormatComparison& comparison = comparisons.emplace_back(
          FormatComparison{shape.cases.back()->any().sweeps.front().sweep, id_of(shape.plain),
                           format_name(shape.plain), setting});
      for (const RankedCase* ranked : shape.cases)
        comparison.formats.push_back(format_in(analysis, *ranked, setting));
      if (!setting.empty()) add_speedups(analysis, shape, comparison);
      comparison.label = label_in(analysis, comparison.sweep, shape);
      add_limits(analysis, shape.cases.back()->entries.front(), comparison);
    }
  }
  for (FormatComparison& comparison : comparisons) {
    if (all_settings.size() == 1) comparison.setting.clear();
  }
  return comparisons;
}

std::vector<FormatSummary> format_summaries_of(const std::vector<FormatComparison>& comparisons) {
  std::vector<FormatSummary> summaries;
  for (const FormatComparison& comparison : comparisons) {
    const auto summary_of = [&](const CacheFormat& format, bool is_lossy) -> FormatSummary& {
      const auto key = [](const FormatSummary& s) {
        return std::tie(s.name, s.baseline, s.setting, s.is_lossy);
      };
      const FormatSummary blank{format.name, comparison.baseline, comparison.setting, is_lossy};
      const auto found = std::ranges::find(summaries, key(blank), key);
      return found == summaries.end() ? summaries.emplace_back(blank) : *found;
    };
    for (const CacheFormat& format : comparison.formats) {
      if (!is_quantised(*format.problem)) continue;
      if (format.times.empty())
        add_to_summary(comparison, format, nullptr, summary_of(format, false));
      for (const FormatTime& time : format.times) {
        if (time.is_best)
          add_to_summary(comparison, format, &time, summary_of(format, !time.entry->is_exact()));
      }
    }
  }
  return summaries;
}

}  // namespace sdpa
