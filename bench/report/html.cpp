// report.html. Its data are the results as results.json has them, and the analysis; lists refer to
// each other by index.
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "bench/report/formats.h"
#include "bench/report/page.h"
#include "bench/report/repeat.h"
#include "bench/report/summary.h"
#include "bench/results/format.h"

namespace sdpa {
namespace embedded {
std::string_view report_charts();
std::string_view report_results();
std::string_view report_main();
}  // namespace embedded

namespace {

// The page lists the results case by case, each in the order of its ranking.
using Positions = std::unordered_map<const Entry*, std::size_t>;

Json result_json(const Entry& entry, std::size_t contest) {
  Json whole = *entry.result;
  Json json = entry.efficiency;
  for (auto& [key, value] : whole.get_ref<Json::object_t&>()) {
    if (!value.empty() && key != "case" && key != "id") json[key] = std::move(value);
  }
  json["case"] = contest;
  json["series"] = entry.backend;
  json["place"] = name_of(entry.place);
  if (entry.speedup) json["speedup"] = *entry.speedup;
  return json;
}

// As text, a result at a time, since a large run's would take gigabytes as one Json.
std::string results_text(const Analysis& analysis, Positions& positions) {
  std::string text;
  for (std::size_t i = 0; i < analysis.contests.size(); ++i) {
    for (const Entry& entry : analysis.contests[i].entries) {
      text.append(text.empty() ? "" : ",\n").append(to_text(result_json(entry, i)));
      positions.emplace(&entry, positions.size());
    }
  }
  return "[" + text + "]";
}

Json cases_json(const Analysis& analysis) {
  Json list = Json::array();
  for (const Contest& contest : analysis.contests) {
    Json& json = list.emplace_back();
    json["id"] = contest.any().id;
    json["arguments"] = join(case_arguments(contest.any().problem), " ");
    json["dtype"] = name_of(contest.any().problem.dtype);
  }
  return list;
}

Json backends_json(const Analysis& analysis) {
  Json list = Json::array();
  for (const BackendInfo& info : analysis.backends) {
    Json& json = list.emplace_back(info);
    const Run& origin = origin_of(analysis.run, info.name);
    json["arguments"] = join(backend_arguments(analysis.run, info), " ");
    json["run"] = &origin == &analysis.run ? 0 : &origin - analysis.run.parts.data();
  }
  return list;
}

Json run_json(const Run& run) {
  Json json;
  json["label"] = run.label;
  json["started"] = run.started;
  json["cuda"] = is_cuda(run);
  json["environment"] = run.environment;
  json["measure"] = run.measure;
  if (run.peaks) json["peaks"] = *run.peaks;
  return json;
}

Json standing_json(const Standing& s) {
  return {
      {"winners", s.winners}, {"headline", s.headline}, {"margin", s.margin}, {"detail", s.detail}};
}

Json sweep_json(const Analysis& analysis, const Sweep& sweep) {
  constexpr std::array kMetrics{"tflops", "gb_per_s", "time"};
  Json json;
  json["name"] = sweep.name;
  json["fixed"] = sweep.fixed;
  json["x_axis"] = sweep.x_axis;
  json["metric"] = kMetrics.at(static_cast<std::size_t>(sweep.metric));
  for (const char* list : {"cases", "standings", "refusals"}) json[list] = Json::array();
  for (const SweepCase& c : sweep.cases) {
    json["cases"].push_back(
        {{"case", c.contest}, {"label", c.label}, {"facet", c.facet}, {"x", c.x}});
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
    Json& added = json["items"].emplace_back();
    added["subject"] = item.subject;
    added["text"] = item.text;
    if (item.entry) added["result"] = positions.at(item.entry);
  }
  return json;
}

Json analysis_json(const Analysis& analysis, const Positions& positions) {
  const Run& run = analysis.run;
  Json json;
  json["title"] = title_of(run);
  json["settings"] = preamble_of(analysis);
  json["tally"] = tally_of(analysis);
  json["busy_host"] = !analysis.busy_host.empty();
  json["timed"] = analysis.timed;
  json["comparable"] = analysis.conditions.size() < 2;
  json["program"] = join(repeat_program(analysis.timed), " ");
  json["backends"] = backends_json(analysis);
  json["cases"] = cases_json(analysis);
  json["totals"] = table_json(totals_table(analysis));
  for (const char* list : {"runs", "programs", "sweeps", "findings", "costs"})
    json[list] = Json::array();
  for (const auto& [title, standing] : program_standings(analysis)) {
    json["programs"].emplace_back(standing_json(standing))["title"] = title;
  }
  if (run.parts.empty()) json["runs"].push_back(run_json(run));
  for (const Run& part : run.parts) json["runs"].push_back(run_json(part));
  for (const Sweep& sweep : analysis.sweeps) json["sweeps"].push_back(sweep_json(analysis, sweep));
  for (const Finding& finding : analysis.findings) {
    json["findings"].push_back(finding_json(analysis, finding, positions));
  }
  for (const FeatureCost& c : analysis.costs) {
    json["costs"].push_back({{"feature", c.feature},
                             {"series", c.backend},
                             {"ratio", c.ratio},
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
                 {embedded::report_charts(), embedded::report_results(), embedded::report_main()});
}

}  // namespace sdpa
