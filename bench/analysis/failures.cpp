// What results that are not ok have in common, and what `check` covered.
#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <tuple>

#include "bench/analysis/analysis.h"
#include "bench/analysis/shortfalls.h"
#include "bench/results/failure_groups.h"

namespace sdpa {
namespace {

std::string title_of(const FailureGroup& group, std::size_t failures, bool is_first) {
  const std::size_t count = group.failures.size();
  std::string title;
  if (!group.shared.empty()) {
    title = fmt::format("{} {} {}; {} with that.",
                        count == failures ? fmt::format("All {}", count) : std::to_string(count),
                        count == 1 ? "has" : "have", listing(group.shared),
                        group.sound == 0 ? "no case is ok"
                                         : quantity(group.sound, "other case") +
                                               (group.sound == 1 ? " is ok" : " are ok"));
  } else if (group.sound == 0 && is_first) {
    title = "No case is ok.";
  } else {
    title = is_first ? "Nothing sets them apart from the cases that are ok."
                     : fmt::format("The other {}:", count);
  }
  if (group.likely_cause.empty()) return title;
  return fmt::format("{} Likely cause in {} of them: {}.", title,
                     group.explained == count ? "all" : std::to_string(group.explained),
                     group.likely_cause);
}

std::string values_text(const Coverage::Values& values) {
  Words parts;
  for (const auto& [trait, some] : values) parts.push_back(trait + " " + join(some, ", "));
  return join(parts, "; ");
}

// Those in words such as "fp16" stay.
std::string without_numbers(const std::string& reason) {
  std::string kind;
  bool in_word = false;
  for (const unsigned char letter : reason) {
    in_word = std::isalpha(letter) || letter == '_' || (in_word && std::isdigit(letter));
    if (in_word || !(std::isdigit(letter) || letter == '.')) kind += static_cast<char>(letter);
  }
  return kind;
}

}  // namespace

// A few failures are told one by one, and only a smaller case adds to that.
std::vector<Finding::Group> groups_of(const Analysis& analysis, const Finding& fault) {
  constexpr std::size_t kFewestToGroup = 4;
  if (fault.kind != Finding::Kind::fault || fault.items.empty() || !fault.items[0].entry) return {};
  const Result& first = *fault.items[0].entry->result;
  if (!is_fault(first.status)) return {};
  std::vector<Finding::Group> groups;
  for (const FailureGroup& group : failure_groups(analysis.run, first.backend, first.status)) {
    const Result* example = &analysis.run.results[group.example];
    const auto item = std::ranges::find(
        fault.items, example, [](const Finding::Item& each) { return each.entry->result; });
    if (fault.items.size() >= kFewestToGroup) {
      groups.push_back({title_of(group, fault.items.size(), groups.empty()), item->entry});
    } else if (example->smallest) {
      groups.push_back({"", item->entry});
    }
  }
  return groups;
}

std::vector<Finding> coverage_findings(const Run& run) {
  std::vector<Finding> findings;
  for (const Coverage& coverage : run.coverage) {
    if (!coverage.thin.empty()) {
      findings.push_back({Finding::Kind::fault, fmt::format("too little of {} could be tested: {}",
                                                            coverage.backend, coverage.thin)});
    }
    if (coverage.covered.empty()) continue;
    Finding& finding = findings.emplace_back(
        Finding{Finding::Kind::note,
                fmt::format("{} was tested on {} of the {} pairs of values that it takes",
                            coverage.backend, coverage.pairs_met, coverage.pairs)});
    // Where it takes every value, those would fill a page.
    Coverage::Values shown = coverage.covered;
    std::erase_if(shown, [&](const auto& values) {
      const bool is_basic = values.first == "dtype" || values.first.starts_with("head_dim");
      return !is_basic &&
             (!coverage.not_covered.contains(values.first) || values.second.size() == 1);
    });
    finding.items = {
        {"covered", values_text(shown) + (coverage.not_covered.empty()
                                              ? "; and every value of all else"
                                              : "; and whatever else is not named below")}};
    if (!coverage.not_covered.empty())
      finding.items.push_back({"not covered", values_text(coverage.not_covered)});
    if (coverage.pairs_met < coverage.pairs) {
      finding.items.push_back({"the other pairs",
                               "no case that it ran tests them, as when it takes each value but "
                               "refuses the two together"});
    }
  }
  return findings;
}

std::vector<Refusal> refusals_of(const Analysis& analysis, const Sweep& sweep) {
  std::vector<Refusal> by_backend;
  std::map<std::tuple<std::size_t, Status, std::string>, std::size_t> places;
  for (std::size_t i = 0; i < sweep.cases.size(); ++i) {
    for (const Entry& entry : analysis.cases[sweep.cases[i].index].entries) {
      const Result& result = *entry.result;
      if (was_run(result)) continue;
      const auto [place, is_new] = places.try_emplace(
          {entry.backend, result.status, without_numbers(result.reason)}, by_backend.size());
      if (is_new) by_backend.push_back({result.status, result.reason, {entry.backend}});
      Refusal& refusal = by_backend[place->second];
      refusal.cases.push_back(i);
      refusal.is_example |= refusal.reason != result.reason;
    }
  }
  std::vector<Refusal> refusals;
  std::map<std::tuple<std::vector<std::size_t>, Status, std::string>, std::size_t> shared;
  for (const Refusal& own : by_backend) {
    const auto [place, is_new] =
        shared.try_emplace({own.cases, own.status, without_numbers(own.reason)}, refusals.size());
    Refusal& refusal = is_new ? refusals.emplace_back(own) : refusals[place->second];
    if (!is_new) refusal.backends.push_back(own.backends.front());
    refusal.is_example |= own.is_example || own.reason != refusal.reason;
  }
  return refusals;
}

}  // namespace sdpa
