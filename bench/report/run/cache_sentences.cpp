#include "bench/report/run/cache_sentences.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <set>

#include "bench/base/numbers.h"

namespace sdpa {
namespace {

constexpr std::size_t kMostFormatsNamed = 4;
constexpr std::size_t kMostMisses = 3;
constexpr std::size_t kWidestMissReason = 140;

constexpr const char* kFaster = "faster";
constexpr const char* kAtTimesFaster = "faster in some shapes";
constexpr const char* kFasterAndSlower = "faster in some shapes and slower in others";
constexpr const char* kNoDifferent = "within noise";
constexpr const char* kTooNoisy = "too noisy to tell";
constexpr const char* kAtTimesSlower = "slower in some shapes";
constexpr const char* kSlower = "slower";
constexpr const char* kNotCompared = "not compared";
constexpr std::array kAnswers{kFaster,   kAtTimesFaster, kFasterAndSlower, kNoDifferent,
                              kTooNoisy, kAtTimesSlower, kSlower,          kNotCompared};

std::string_view answer_of(const FormatSummary& summary) {
  const auto& paces = summary.paces;
  const bool is_alike = paces.size() == 1 && summary.uncompared == 0;
  if (paces.contains(Pace::faster) && paces.contains(Pace::slower)) return kFasterAndSlower;
  if (paces.contains(Pace::faster)) return is_alike ? kFaster : kAtTimesFaster;
  if (paces.contains(Pace::slower)) return is_alike ? kSlower : kAtTimesSlower;
  if (paces.contains(Pace::too_noisy)) return kTooNoisy;
  return paces.empty() ? kNotCompared : kNoDifferent;
}

// A format that a reader may now choose comes with its price.
std::string format_with_figures(const FormatSummary& summary) {
  if (summary.speedups.empty()) return summary.name;
  Words figures{range_text(summary.speedups, ratio_text)};
  if (summary.is_lossy) {
    figures.emplace_back("lossy kernel");
  } else if (summary.paces.contains(Pace::faster) && !summary.losses.empty()) {
    figures.push_back("loss " + range_text(summary.losses, error_text));
  }
  const auto& changes = summary.changes_of_backend;
  if (changes.size() == 1) {
    const auto& [names, shapes] = *changes.begin();
    figures.push_back(fmt::format("{}with {}", shapes < summary.speedups.size() ? "partly " : "",
                                  change_text(names.first, names.second)));
  } else if (!changes.empty()) {
    figures.emplace_back("with changes of backend");
  }
  return fmt::format("{} ({})", summary.name, join(figures, ", "));
}

// Of the formats that have the baseline and setting of `first`.
std::string answer_sentence(const FormatSummary& first, const std::vector<FormatSummary>& all) {
  Words clauses;
  for (const std::string_view answer : kAnswers) {
    Words formats;
    for (const FormatSummary& summary : all) {
      if (summary.baseline == first.baseline && summary.setting == first.setting &&
          answer_of(summary) == answer)
        formats.push_back(format_with_figures(summary));
    }
    if (formats.empty()) continue;
    clauses.push_back(fmt::format("{} {} {}", listing(formats, kMostFormatsNamed),
                                  formats.size() > 1 ? "are" : "is", answer));
  }
  return fmt::format("Against the {} cache{}, {}.", first.baseline,
                     first.setting.empty() ? "" : " on " + first.setting, join(clauses, "; "));
}

void add_if_new(Words& words, const std::string& word) {
  if (!word.empty() && std::ranges::count(words, word) == 0) words.push_back(word);
}

// The formats on which the unquantised cache's best backend has no time, for one reason.
struct Miss {
  const Result* first = nullptr;
  std::string baseline;
  Words formats;
  std::set<const FormatComparison*> shapes;
};

// The reason of a fault has the values that were wrong, so no two are alike.
bool is_same_miss(const Result& a, const Result& b) {
  return a.backend == b.backend && a.status == b.status &&
         (is_fault(a.status) || a.reason == b.reason);
}

std::vector<Miss> misses_of(std::span<const FormatComparison> comparisons) {
  std::vector<Miss> misses;
  for (const FormatComparison& comparison : comparisons) {
    for (const CacheFormat& format : comparison.formats) {
      if (!format.missed) continue;
      const Result& result = *format.missed->result;
      const auto found = std::ranges::find_if(misses, [&](const Miss& miss) {
        return miss.baseline == comparison.baseline && is_same_miss(*miss.first, result);
      });
      Miss& miss =
          found == misses.end() ? misses.emplace_back(Miss{&result, comparison.baseline}) : *found;
      add_if_new(miss.formats, format.name);
      miss.shapes.insert(&comparison);
    }
  }
  return misses;
}

std::string in_shapes(std::size_t count, std::size_t of) {
  return of > 1 ? " in " + quantity(count, "shape") : "";
}

}  // namespace

std::string range_text(const std::vector<double>& values, std::string (*text)(double)) {
  if (values.empty()) return "";
  const auto [least, most] = std::ranges::minmax(values);
  return text(least) == text(most) ? text(least) : text(least) + " to " + text(most);
}

std::string change_text(const std::string& backend, const std::string& replaced) {
  return backend + " in place of " + replaced;
}

std::string formats_headline(const std::vector<FormatComparison>& comparisons) {
  const std::vector<FormatSummary> summaries = format_summaries_of(comparisons);
  Words sentences;
  for (const FormatSummary& summary : summaries) {
    if (!summary.speedups.empty()) add_if_new(sentences, answer_sentence(summary, summaries));
  }
  return join(sentences, " ");
}

Words formats_notes(std::span<const FormatComparison> comparisons) {
  Words notes;
  for (const FormatComparison& comparison : comparisons) add_if_new(notes, comparison.shortfall);
  const std::vector<Miss> misses = misses_of(comparisons);
  for (const Miss& miss : std::span(misses).first(std::min(misses.size(), kMostMisses))) {
    notes.push_back(
        fmt::format("{} is the best on {}, but has no time on {}{} ({}): {}", miss.first->backend,
                    miss.baseline, listing(miss.formats, kMostFormatsNamed),
                    in_shapes(miss.shapes.size(), comparisons.size()), name_of(miss.first->status),
                    clip(one_line(miss.first->reason), kWidestMissReason)));
  }
  if (misses.size() > kMostMisses)
    notes.emplace_back("report.html has more such reasons, under Support.");
  const auto add_excess = [&](LatentExcess excess, const char* form, const char* effect) {
    const auto count = std::ranges::count(comparisons, excess, &FormatComparison::latent_excess);
    if (count == 0) return;
    notes.push_back(fmt::format("MLA runs in its {} form{}, {}.", form,
                                in_shapes(count, comparisons.size()), effect));
  };
  add_excess(
      LatentExcess::expanded, "expanded",
      "so B/token and loss are those of the expanded K and V, which its cache does not store");
  add_excess(LatentExcess::counted_twice, "absorbed",
             "but with a V of its own, which B/token counts and its cache does not store");
  return notes;
}

std::string formats_legend(const std::vector<FormatComparison>& comparisons) {
  const auto any = [&](auto has) { return std::ranges::any_of(comparisons, has); };
  Words sentences{"Loss is the relative error that a format itself brings."};
  if (any([](const FormatComparison& c) { return c.formats.front().problem->inputs.empty(); }))
    sentences.emplace_back("On generated values it only ranks the formats.");
  if (any(&FormatComparison::has_one_saved_call)) {
    sentences.emplace_back(
        "Here one saved call stands for many. A capture saves the first layer's, which may lose "
        "far less than the others.");
  }
  if (any(has_times))
    sentences.emplace_back("A speed-up is over the best exact backend on the unquantised cache.");
  if (any(&FormatComparison::is_warm)) {
    sentences.emplace_back(
        "These times are with a warm cache, but a server reads K and V from memory: pass --set "
        "cache=cold.");
  }
  return join(sentences, " ");
}

}  // namespace sdpa
