// A run's verdict for programs: the Python package reads it.
#include <sys/utsname.h>

#include <nlohmann/json.hpp>

#include "bench/analysis/routes.h"
#include "bench/analysis/shortfalls.h"
#include "bench/gate/comparison.h"
#include "bench/gate/conclusion.h"
#include "bench/report/html.h"
#include "bench/report/reports.h"
#include "bench/report/run/cache_tables.h"
#include "bench/report/run/summary.h"
#include "bench/results/conditions.h"
#include "bench/results/format.h"
#include "bench/results/privacy.h"

namespace sdpa {
namespace {

bool was_made_here(const Run& run) {
  utsname system{};
  uname(&system);
  const std::string host = fact_of(run.environment, "host");
  return host == system.nodename || host == hashed_host(system.nodename);
}

Json recommendation_json(const Analysis& analysis, const Recommendation& recommendation,
                         const std::string& folder) {
  Json gains = Json::array();
  for (const Gain& gain : recommendation.gains) {
    Json savings = Json::array();
    for (const Saving& saving : gain.savings)
      savings.push_back({{"today_us", saving.today_us}, {"best_us", saving.best_us}});
    gains.push_back({{"name", gain.label},
                     {"use", analysis.names_of(gain.backends)},
                     {"per", gain.is_per_step ? "step" : "call"},
                     {"times", savings}});
  }
  return {{"headline", recommendation.headline},
          {"today", analysis.backends[analysis.today.value()].name},
          {"python", recommendation.has_routes ? Json(use_line(recommendation, folder)) : Json()},
          {"gains", gains},
          {"remarks", recommendation.remarks}};
}

Json cache_answer_json(const std::vector<FormatComparison>& caches) {
  if (caches.empty()) return {};
  Words notes = formats_notes(caches);
  notes.push_back(formats_legend(caches));
  return {{"headline", formats_headline(caches)}, {"notes", notes}};
}

Json routes_json(const Analysis& analysis) {
  Json routes = Json::array();
  for (const RankedCase& ranked : analysis.cases) {
    const Case& c = ranked.any().problem;
    if (!is_pytorch_call(ranked.entries.front())) continue;
    Words backends;
    for (const Entry* entry : routes_of(analysis, ranked))
      backends.push_back(entry->result->backend);
    Json& route = routes.emplace_back(
        Json{{"id", ranked.any().id}, {"case", case_to_json(c)}, {"backends", backends}});
    route["mask_dtype"] = c.mask == MaskKind::none ? Json() : Json(name_of(mask_dtype_of(c)));
  }
  return routes;
}

Json tables_json(const Analysis& analysis, const std::optional<Recommendation>& recommendation,
                 const std::vector<FormatComparison>& caches) {
  Json tables = Json::array();
  const auto add = [&](const std::string& title, Table table) {
    if (!table.rows.empty()) tables.emplace_back(table_json(std::move(table)))["title"] = title;
  };
  const bool has_headline = !formats_headline(caches).empty();
  if (has_headline)
    add(caches.size() > 1 ? kCachesTitle : title_of(caches[0]), leading_formats_table(caches));
  if (recommendation) add("", gains_table(analysis, *recommendation));
  if (!analysis.timed) add("", backends_table(analysis));
  if (!analysis.run.coverage.empty()) return tables;
  if (caches.size() > 1 || !has_headline) {
    for (const FormatComparison& comparison : caches)
      add(title_of(comparison), formats_table(comparison));
  }
  for (const Sweep& sweep : analysis.sweeps) {
    add(sweep.name + ": " + sweep.fixed,
        analysis.timed ? ranking_table(analysis, sweep, false) : support_table(analysis, sweep));
  }
  return tables;
}

}  // namespace

std::string verdict_json(const Run& run, const std::string& folder, const std::string& screen) {
  const Analysis analysis(run, gate_finding);
  const auto recommendation = recommendation_of(analysis);
  const std::vector<FormatComparison> caches = format_comparisons_of(analysis);
  Words faults;
  for (const Finding& finding : analysis.findings) {
    if (finding.kind == Finding::Kind::fault) faults.push_back(finding.title);
  }
  const Json json{
      {"folder", folder},
      {"outcome", name_of(outcome_of(run))},
      {"tally", tally_of(analysis)},
      {"faults", faults},
      {"shortfalls", shortfalls_of(run)},
      {"made_here", was_made_here(run)},
      {"recommendation",
       recommendation ? recommendation_json(analysis, *recommendation, folder) : Json()},
      {"routes", routes_json(analysis)},
      {"cache_answer", cache_answer_json(caches)},
      {"caches", formats_json(caches)},
      {"tables", tables_json(analysis, recommendation, caches)},
      {"screen", screen}};
  return to_text(json, 1) + "\n";
}

}  // namespace sdpa
