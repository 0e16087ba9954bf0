#include "bench/report/run/summary.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "bench/problem/axes.h"
#include "bench/report/repro.h"
#include "bench/results/format.h"

namespace sdpa {
namespace {

std::string setting_of(const Run& run) {
  return fmt::format("{} ({}): {}", fact_of(run.environment, "device"),
                     fact_of(run.environment, "device_id"),
                     conditions_of(run, name_of(timer_used(run))));
}

}  // namespace

bool has_caution(const Analysis& analysis, const Result& result) {
  return std::ranges::any_of(result.cautions,
                             [&](const Caution& caution) { return analysis.shows(caution); });
}

std::string title_of(const Run& run) {
  const std::string name = run.name.empty() ? "sdpa-bench" : run.name;
  return run.label.empty() ? name : name + " (" + run.label + ")";
}

Words settings_of(const Run& run) {
  if (run.parts.empty()) return {setting_of(run)};
  Words lines;
  for (const Run& part : run.parts) lines.push_back("@" + part.label + " is " + setting_of(part));
  return lines;
}

Words preamble_of(const Analysis& analysis) {
  Words lines = settings_of(analysis.run);
  if (!analysis.busy_host.empty()) lines.push_back(analysis.busy_host);
  return lines;
}

std::string tally_of(const Analysis& analysis) {
  const std::vector<Result>& results = analysis.run.results;
  Words parts;
  for (const Status status : kStatusesShown) {
    const auto count = std::ranges::count(results, status, &Result::status);
    const auto expected = std::ranges::count_if(
        results, [&](const Result& result) { return result.status == status && result.expected; });
    if (count == 0) continue;
    parts.push_back(fmt::format("{} {}{}", count, name_of(status),
                                expected > 0 ? fmt::format(" ({} expected)", expected) : ""));
  }
  return quantity(results.size(), "result") + (parts.empty() ? "" : ": " + join(parts, ", "));
}

std::string legend_of(const Analysis& analysis) {
  if (analysis.conditions.empty()) return "";
  const auto is_marked = [&](const Result& result) { return has_caution(analysis, result); };
  return std::string("±: the median's interval") +
         (std::ranges::any_of(analysis.run.results, is_marked) ? " (*: see the cautions)" : "") +
         (analysis.run.peaks ? "; roof: the share of the attainable limit" : "");
}

std::string status_text(const Result& result) {
  return std::string(name_of(result.status)) + (result.expected ? " (expected)" : "");
}

Words marks_of(const Result& result) {
  Words marks;
  if (result.accuracy != Accuracy::exact)
    marks.push_back(fmt::format("lossy ({})", name_of(result.accuracy)));
  if (result.notes.contains("padded")) marks.emplace_back("padded");
  if (result.notes.contains("as_mask")) marks.emplace_back("as mask");
  if (is_dequantised(result)) marks.emplace_back("dequantises");
  return marks;
}

std::string standing_text(const Standing& standing) {
  return fmt::format("{}{}{}.{}{}", standing.headline, standing.margin.empty() ? "" : ", ",
                     standing.margin, standing.detail.empty() ? "" : " ", standing.detail);
}

std::string title_of(const Total& program) { return "all calls of " + program.label; }

std::string use_line(const Recommendation& recommendation, const std::string& folder) {
  if (!recommendation.has_routes) return "";
  return "with sdpa_bench.use(" + to_text(Json(folder)) + "): ..." +
         (recommendation.has_quantised ? "  # serves no quantised case" : "");
}

std::string item_text(const Finding::Item& item) {
  return item.text.empty() ? item.subject : item.subject + ": " + item.text;
}

Words repro_command(const Analysis& analysis, const Entry& entry) {
  return repro_command(analysis.run, analysis.backends[entry.backend], entry.result->problem,
                       analysis.timed);
}

Example example_of(const Analysis& analysis, const Finding::Group& group) {
  const Result& result = *group.example->result;
  if (!result.smallest)
    return {"Such as " + result.id + ": " + result.reason, repro_command(analysis, *group.example)};
  const auto& [problem, reason] = *result.smallest;
  return {"The smallest case that still fails is " + id_of(problem) + ": " + reason,
          repro_command(analysis.run, analysis.backends[group.example->backend], problem, false)};
}

}  // namespace sdpa
