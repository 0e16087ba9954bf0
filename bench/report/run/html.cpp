// report.html. Its data are the results as results.json has them, the analysis, and the text of
// each measured number, since the page formats none. Lists refer to each other by index.
#include "bench/report/html.h"

#include <fmt/core.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <set>
#include <unordered_map>

#include "bench/base/numbers.h"
#include "bench/report/models.h"
#include "bench/report/repro.h"
#include "bench/report/run/cache_tables.h"
#include "bench/report/run/formats.h"
#include "bench/report/run/summary.h"
#include "bench/results/format.h"

namespace sdpa {
namespace embedded {
std::string_view report_charts();
std::string_view report_caches();
std::string_view report_results();
std::string_view report_main();
}  // namespace embedded

namespace {

// The page lists the results case by case, each in the order of its ranking.
using Positions = std::unordered_map<const Entry*, std::size_t>;

// Sets a text, unless the number is absent or not finite.
void put(Json& texts, const std::string& key, std::optional<double> value,
         std::string (*text)(double)) {
  if (value && std::isfinite(*value)) texts[key] = text(*value);
}

void put_times(Json& texts, const Entry& entry) {
  const Timing& time = *entry.result->time;
  put(texts, "time", time.median_us, time_text);
  put(texts, "low", time.ci_us[0], time_text);
  put(texts, "high", time.ci_us[1], time_text);
  put(texts, "spread", entry.spread(), percent_text);
  put(texts, "span", time.span_us, time_text);
  put(texts, "host", time.host_us, time_text);
  put(texts, "clock", time.clock_mhz, [](double mhz) { return number_text(mhz) + " MHz"; });
  put(texts, "energy", time.energy_j, [](double j) { return number_text(1000 * j) + " mJ"; });
  for (const double us : time.rounds_us) texts["rounds"].push_back(time_text(us));
}

void put_counters(Json& texts, const Counters& counters) {
  put(texts, "dram", counters.dram_bytes, bytes_text);
  put(texts, "l2", counters.l2_bytes, bytes_text);
  put(texts, "tensor_pipe", counters.tensor_pipe, percent_text);
  put(texts, "occupancy", counters.occupancy, percent_text);
  for (const auto& [name, value] : counters.metrics)
    put(texts["metrics"], name, value, number_text);
}

Json error_texts(const ErrorSummary& error) {
  Json texts{{"rows", error.rows}};
  put(texts, "relative", error.relative, error_text);
  put(texts, "worst_row", error.worst_row, error_text);
  put(texts, "max_abs", error.max_abs, error_text);
  put(texts, "pcc", error.pcc, [](double pcc) { return fmt::format("{:.7f}", pcc); });
  put(texts, "of_limit", error.of_limit, percent_text);
  put(texts, "over_honest", error.over_honest, number_text);
  put(texts, "quantisation", error.quantisation, error_text);
  return texts;
}

Json result_texts(const Entry& entry) {
  const Result& result = *entry.result;
  const Efficiency& efficiency = entry.efficiency;
  Json texts{{"status", status_text(result)}};
  put(texts, "tflops", efficiency.tflops, number_text);
  put(texts, "gb_per_s", efficiency.gb_per_s, number_text);
  put(texts, "flop_waste", efficiency.flop_waste, ratio_text);
  put(texts, "byte_waste", efficiency.byte_waste, ratio_text);
  put(texts, "speedup", entry.speedup, ratio_text);
  put(texts, "prepare", result.prepare_us, time_text);
  put(texts, "bytes", result.bytes, bytes_text);
  put(texts, "extra_memory", result.extra_memory_bytes, bytes_text);
  if (efficiency.roof) {
    put(texts, "roof", efficiency.roof->share, percent_text);
    put(texts, "limit", efficiency.roof->limit_us, time_text);
  }
  if (result.time) put_times(texts, entry);
  if (result.counters) put_counters(texts, *result.counters);
  if (const auto worst = entry.worst_error()) put(texts, "error", worst->relative, error_text);
  if (result.error) texts["errors"]["output"] = error_texts(*result.error);
  for (const auto& [name, error] : result.gradient_errors)
    texts["errors"][name] = error_texts(error);
  for (const Kernel& kernel : result.kernels) {
    texts["kernels"].push_back(
        {{"time", time_text(kernel.time_us)}, {"shared", bytes_text(kernel.shared_bytes)}});
  }
  return texts;
}

Json result_json(const Entry& entry, std::size_t index) {
  static const std::set<std::string> kLeftOut{"case", "id", "error", "gradient_errors"};
  Json whole = *entry.result;
  Json json = entry.efficiency;
  for (auto& [key, value] : whole.get_ref<Json::object_t&>()) {
    if (!value.empty() && !kLeftOut.contains(key)) json[key] = std::move(value);
  }
  json["case"] = index;
  json["series"] = entry.backend;
  json["place"] = name_of(entry.place);
  json["text"] = result_texts(entry);
  if (const auto& peaks = entry.origin->peaks)
    json["peak"] = peak_name(*peaks, entry.result->problem);
  if (entry.speedup) json["speedup"] = *entry.speedup;
  if (entry.result->time) json["spread"] = entry.spread();
  if (const auto worst = entry.worst_error()) json["worst_error"] = worst->relative;
  return json;
}

// As text, a result at a time, since a large run's would take gigabytes as one Json.
std::string results_text(const Analysis& analysis, Positions& positions) {
  std::string text;
  for (std::size_t i = 0; i < analysis.cases.size(); ++i) {
    for (const Entry& entry : analysis.cases[i].entries) {
      text.append(text.empty() ? "" : ",\n").append(to_text(result_json(entry, i)));
      positions.emplace(&entry, positions.size());
    }
  }
  return "[" + text + "]";
}

Json case_json(const Result& result) {
  return {{"id", result.id}, {"arguments", join(case_arguments(result.problem), " ")}};
}

Json backend_json(const Run& run, const BackendInfo& info) {
  const Run& origin = origin_of(run, info.name);
  Json json = info;
  json["arguments"] = join(backend_arguments(run, info), " ");
  json["run"] = &origin == &run ? 0 : &origin - run.parts.data();
  return json;
}

Json run_json(const Run& run) {
  Json json{{"label", run.label},
            {"started", run.started},
            {"cuda", is_cuda(run)},
            {"environment", run.environment},
            {"measure", run.measure}};
  if (!run.peaks) return json;
  const Peaks& peaks = *run.peaks;
  json["peaks"] = peaks;
  const auto rate = [](double bytes) { return number_text(bytes / 1e9) + " GB/s"; };
  Json& texts = json["text"] = {{"tflops", Json::object()}};
  for (const auto& [dtype, flops] : peaks.flops_per_s)
    put(texts["tflops"], dtype, flops / 1e12, number_text);
  if (peaks.bytes_per_s > 0) texts["memory"] = rate(peaks.bytes_per_s);
  if (peaks.cached_bytes_per_s > 0)
    texts["cache"] = rate(peaks.cached_bytes_per_s) + ", " + bytes_text(peaks.cache_bytes);
  put(texts, "launch", peaks.launch_us, time_text);
  return json;
}

Json standing_json(const Standing& s) {
  return {
      {"winners", s.winners}, {"headline", s.headline}, {"margin", s.margin}, {"detail", s.detail}};
}

Json sweep_json(const Analysis& analysis, const Sweep& sweep) {
  static const std::map<Metric, const char*> kMetrics{
      {Metric::tflops, "tflops"}, {Metric::bandwidth, "gb_per_s"}, {Metric::time, "time"}};
  Json json{{"name", sweep.name},
            {"fixed", sweep.fixed},
            {"x_axis", sweep.x_axis},
            {"metric", kMetrics.at(sweep.metric)}};
  for (const char* list : {"cases", "standings", "refusals"}) json[list] = Json::array();
  for (const SweepCase& c : sweep.cases) {
    json["cases"].push_back(
        {{"case", c.index}, {"label", c.label}, {"facet", c.facet}, {"x", c.x}});
  }
  for (const Standing& s : sweep.standings) json["standings"].push_back(standing_json(s));
  for (const Refusal& refusal : sweep.refusals) {
    json["refusals"].push_back({{"text", refusal_text(analysis, sweep, refusal)},
                                {"backends", refusal.backends},
                                {"cases", refusal.cases}});
  }
  return json;
}

Json finding_json(const Analysis& analysis, const Finding& finding, const Positions& positions) {
  Json json{{"kind", name_of(finding.kind)},
            {"title", finding.title},
            {"python", finding.python},
            {"groups", Json::array()},
            {"items", Json::array()}};
  for (const Finding::Group& group : finding.groups) {
    const Example example = example_of(analysis, group);
    json["groups"].push_back(
        {{"title", group.title}, {"text", example.text}, {"command", join(example.command, " ")}});
  }
  for (const Finding::Item& item : finding.items) {
    json["items"].push_back({{"subject", item.subject}, {"text", item.text}});
    if (item.entry) json["items"].back()["result"] = positions.at(item.entry);
  }
  return json;
}

// A lossy kernel's error is independent of the format's, so the two add as squares.
Json loss_points_json(const FormatComparison& comparison, const Positions& positions) {
  Json points = Json::array();
  for (const CacheFormat& format : comparison.formats) {
    for (const FormatTime& time : format.times) {
      if (!time.is_best || !format.loss) continue;
      const auto& error = time.entry->result->error;
      const bool is_lossy = !time.entry->is_exact();
      const double loss = std::hypot(*format.loss, is_lossy && error ? error->relative : 0);
      if (!std::isfinite(loss)) continue;
      points.push_back({{"result", positions.at(time.entry)},
                        {"label", format.name + (is_lossy ? ", lossy" : "")},
                        {"loss", loss},
                        {"text", error_text(loss)},
                        {"is_baseline", !is_quantised(*format.problem) && !is_lossy}});
    }
  }
  return points;
}

Json caches_json(const Analysis& analysis, const Positions& positions) {
  const std::vector<FormatComparison> comparisons = format_comparisons_of(analysis);
  Json shapes = Json::array();
  for (const FormatComparison& comparison : comparisons) {
    shapes.push_back({{"sweep", comparison.sweep},
                      {"id", comparison.id},
                      {"setting", comparison.setting},
                      {"notes", formats_notes({&comparison, 1})},
                      {"formats", table_json(formats_table(comparison))},
                      {"own", table_json(own_speedups_table(analysis, comparison))},
                      {"points", loss_points_json(comparison, positions)}});
  }
  return {{"title", kCachesTitle},
          {"own_title", kOwnSpeedupsTitle},
          {"headline", formats_headline(comparisons)},
          {"notes", formats_notes(comparisons)},
          {"legend", formats_legend(comparisons)},
          {"summary", table_json(format_summary_table(comparisons))},
          {"shapes", shapes}};
}

Json analysis_json(const Analysis& analysis, const Positions& positions) {
  const Run& run = analysis.run;
  Json json{{"title", title_of(run)},
            {"settings", preamble_of(analysis)},
            {"tally", tally_of(analysis)},
            {"busy_host", !analysis.busy_host.empty()},
            {"timed", analysis.timed},
            {"verified", analysis.is_verified()},
            {"comparable", analysis.conditions.size() < 2},
            {"program", join(repro_program(analysis.timed), " ")},
            {"models", table_json(models_table(run.models))},
            {"caches", caches_json(analysis, positions)},
            {"totals", table_json(totals_table(analysis))},
            {"flops", table_json(flops_table(analysis))}};
  for (const char* list : {"backends", "cases", "runs", "programs", "sweeps", "findings", "costs"})
    json[list] = Json::array();
  for (const BackendInfo& info : analysis.backends)
    json["backends"].push_back(backend_json(run, info));
  if (const auto recommendation = recommendation_of(analysis)) {
    json["recommendation"] = {{"headline", recommendation->headline},
                              {"python", use_line(*recommendation)},
                              {"gains", table_json(gains_table(analysis, *recommendation))},
                              {"remarks", recommendation->remarks}};
  }
  for (const RankedCase& c : analysis.cases) json["cases"].push_back(case_json(c.any()));
  for (const Total& total : analysis.totals) {
    if (!total.standing) continue;
    json["programs"].emplace_back(standing_json(*total.standing))["title"] = title_of(total);
  }
  if (run.parts.empty()) json["runs"].push_back(run_json(run));
  for (const Run& part : run.parts) json["runs"].push_back(run_json(part));
  for (const Sweep& sweep : analysis.sweeps) json["sweeps"].push_back(sweep_json(analysis, sweep));
  for (const Finding& finding : analysis.findings) {
    json["findings"].push_back(finding_json(analysis, finding, positions));
  }
  for (const FeatureCost& c : analysis.feature_costs) {
    json["costs"].push_back({{"feature", c.feature},
                             {"series", c.backend},
                             {"ratio", c.ratio},
                             {"text", ratio_text(c.ratio)},
                             {"least", c.least},
                             {"most", c.most},
                             {"pairs", c.pairs}});
  }
  return json;
}

}  // namespace

std::string html_report(const Analysis& analysis) {
  Positions positions;
  std::string data = "{\"results\":" + results_text(analysis, positions) + ",\n";
  data.append(to_text(analysis_json(analysis, positions)), 1);
  return page_of(title_of(analysis.run), data,
                 {embedded::report_charts(), embedded::report_caches(), embedded::report_results(),
                  embedded::report_main()});
}

}  // namespace sdpa
