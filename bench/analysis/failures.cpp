// What a backend's failures have in common, and what `check` covered.
#include <fmt/core.h>

#include <algorithm>

#include "bench/analysis/analysis.h"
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
  }
  return findings;
}

}  // namespace sdpa
