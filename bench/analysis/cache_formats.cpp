#include "bench/analysis/cache_formats.h"

#include <fmt/core.h>

#include <algorithm>
#include <tuple>
#include <unordered_map>
#include <unordered_set>

#include "bench/problem/axes.h"
#include "bench/problem/flops.h"
#include "bench/results/conditions.h"
#include "bench/results/merge.h"
#include "bench/results/pairing.h"

namespace sdpa {
namespace {

// `check` and random sweeps have hundreds of shapes with one format each, which compare nothing.
constexpr std::ptrdiff_t kMostLoneFormats = 24;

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
    if (result.status != Status::ok) continue;
    format.is_verified = true;
    if (!format.loss && result.error) format.loss = result.error->quantisation;
    if (!competes(analysis, entry) || device_and_conditions(analysis, entry) != setting) continue;
    const bool is_best = std::ranges::all_of(format.times, [&](const FormatTime& earlier) {
      return entry.median_us() < earlier.entry->median_us();
    });
    format.times.push_back({.entry = &entry, .is_best = is_best});
  }
  return format;
}

Speedup speedup_between(const Entry& plain, const Entry& quantised) {
  const Ratio gain = ratio_of(plain, quantised);
  const Pace pace = is_slower(gain)            ? Pace::faster
                    : is_slower(inverse(gain)) ? Pace::slower
                                               : Pace::within_noise;
  return {gain.value, gain.interval, pace};
}

// Of runs that are set side by side, the unquantised case may be in another.
const Entry* same_backend_on(const Analysis& analysis, const CacheFormat& plain,
                             const Entry& entry) {
  const auto name = [&](const Entry& each) {
    return own_name(*each.origin, analysis.backends[each.backend]);
  };
  const Entry* namesake = nullptr;
  for (const FormatTime& time : plain.times) {
    if (time.entry->backend == entry.backend) return time.entry;
    if (!namesake && name(*time.entry) == name(entry)) namesake = time.entry;
  }
  return namesake;
}

void add_speedups(const Analysis& analysis, FormatComparison& comparison) {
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
  for (CacheFormat& format : comparison.formats) {
    if (&format == &plain) continue;
    for (FormatTime& time : format.times) {
      if (has_exact) time.speedup = speedup_between(*plain.times.front().entry, *time.entry);
      if (const Entry* own = same_backend_on(analysis, plain, *time.entry))
        time.own_speedup = speedup_between(*own, *time.entry);
    }
  }
}

void add_to_summary(const CacheFormat& format, const FormatTime* time, FormatSummary& summary) {
  if (format.loss) summary.losses.push_back(*format.loss);
  if (time && time->entry->result->error)
    summary.errors.push_back(time->entry->result->error->relative);
  if (time && is_dequantised(*time->entry->result)) ++summary.dequantised;
  if (!time || !time->speedup) {
    ++summary.uncompared;
    return;
  }
  summary.speedups.push_back(time->speedup->value);
  ++summary.paces[time->speedup->pace];
}

}  // namespace

const char* name_of(Pace pace) {
  static const std::map<Pace, const char*> kNames{
      {Pace::faster, "faster"}, {Pace::within_noise, "within noise"}, {Pace::slower, "slower"}};
  return kNames.at(pace);
}

std::string format_name(const Case& c) {
  if (!is_quantised(c)) return std::string(name_of(c.dtype));
  return fmt::format("{}/{}{}", name_of(kv_dtype_of(c)), kv_scale_name(c),
                     is_quantised(c.dtype) ? " with Q" : "");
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
      if (!setting.empty()) add_speedups(analysis, comparison);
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
      if (format.times.empty()) add_to_summary(format, nullptr, summary_of(format, false));
      for (const FormatTime& time : format.times) {
        if (time.is_best)
          add_to_summary(format, &time, summary_of(format, !time.entry->is_exact()));
      }
    }
  }
  return summaries;
}

}  // namespace sdpa
