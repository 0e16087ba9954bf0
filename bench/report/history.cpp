#include "bench/report/history.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "bench/base/numbers.h"
#include "bench/gate/change_points.h"
#include "bench/report/comparison/formats.h"
#include "bench/results/format.h"

namespace sdpa {
namespace embedded {
std::string_view history_main();
}  // namespace embedded

namespace {

std::string day_of(const Run& run) { return run.started.substr(0, 10); }
const char* kind_of(const Trend& trend) { return trend.is_creep ? "creep" : "step"; }

Words commits_of(const History& history, const Trend& trend) {
  return {commit_of(history.runs[trend.last_before]), commit_of(history.runs[trend.first_after])};
}

Row trend_row(const History& history, const Trend& trend) {
  const Series& series = history.series[trend.series];
  const Words commits = commits_of(history, trend);
  Words remarks;
  if (trend.machine) {
    remarks.push_back("perhaps the machine, whose calibration moved " +
                      change_text(*trend.machine));
  }
  if (!trend.environment.empty())
    remarks.push_back("changed: " + differences_text(trend.environment));
  return {
      {series.id, series.backend, change_text(trend.ratio), kind_of(trend),
       fmt::format("{} to {}", trend.last_before + 1, trend.first_after + 1),
       day_of(history.runs[trend.first_after]),
       commits[0] == commits[1] ? "" : commits[0].substr(0, 12) + ".." + commits[1].substr(0, 12)},
      join(remarks, "; ")};
}

Table trends_table(const History& history, bool slower) {
  Table table{
      {{"case"}, {"backend"}, {"time", true}, {"kind"}, {"runs"}, {"seen on"}, {"commits"}}};
  for (const Trend& trend : history.trends) {
    if (trend.is_slower() == slower) table.rows.push_back(trend_row(history, trend));
  }
  drop_empty_columns(table);
  return table;
}

Json series_json(const Series& series) {
  Json json{{"id", series.id}, {"backend", series.backend}, {"conditions", series.conditions}};
  for (const Point& point : series.points) {
    json["runs"].push_back(point.run);
    json["median_us"].push_back(point.median_us);
  }
  return json;
}

Json trend_json(const History& history, const Trend& trend) {
  const Series& series = history.series[trend.series];
  return {{"id", series.id},
          {"backend", series.backend},
          {"series", trend.series},
          {"kind", kind_of(trend)},
          {"ratio", trend.ratio},
          {"last_before", trend.last_before},
          {"first_after", trend.first_after},
          {"commits", commits_of(history, trend)},
          {"machine", trend.machine ? Json(*trend.machine) : Json()},
          {"environment", trend.environment}};
}

Json history_data(const History& history) {
  Json json{{"format_version", kFormatVersion}, {"threshold", history.threshold}};
  for (const char* list : {"changes", "runs", "series"}) json[list] = Json::array();
  for (const Trend& trend : history.trends) json["changes"].push_back(trend_json(history, trend));
  for (const Run& run : history.runs) {
    json["runs"].push_back(
        {{"started", run.started}, {"label", run.label}, {"commit", commit_of(run)}});
  }
  for (const Series& series : history.series) json["series"].push_back(series_json(series));
  return json;
}

std::string history_html(const History& history) {
  Json data = history_data(history);
  for (Json& change : data["changes"]) change["text"] = change_text(change["ratio"].get<double>());
  for (Json& series : data["series"]) {
    Words texts;
    for (const double us : series["median_us"]) texts.push_back(time_text(us));
    series["texts"] = texts;
  }
  return html_document(history_document(history), std::move(data), embedded::history_main());
}

}  // namespace

Document history_document(const History& history) {
  Document document{.title = "History",
                    .sections = {{"Slower, the latest first", trends_table(history, true)},
                                 {"Faster, the latest first", trends_table(history, false)}}};
  const std::size_t slower = document.sections[0].table.rows.size();
  const std::size_t faster = document.sections[1].table.rows.size();
  const std::string first = day_of(history.runs.front());
  document.lines = {fmt::format(
      "{}{}; {} series, each one backend on one case under one set of conditions",
      quantity(history.runs.size(), "run"),
      first.empty() ? "" : fmt::format(", {} to {}", first, day_of(history.runs.back())),
      history.series.size())};
  const auto too_short = std::ranges::count_if(
      history.series, [](const Series& series) { return series.points.size() < kFewestValues; });
  if (too_short > 0) {
    document.notes = {fmt::format("{} series with fewer than {} runs cannot show a change yet.",
                                  too_short, kFewestValues)};
  }
  document.outcome = slower > 0 ? Outcome::failed : Outcome::passed;
  document.verdict = history.trends.empty()
                         ? fmt::format("No change of {:g}% or more found.", 100 * history.threshold)
                         : fmt::format("{}: {} slower, {} faster.",
                                       quantity(history.trends.size(), "change"), slower, faster);
  return document;
}

std::string history_json(const History& history) { return to_text(history_data(history)) + "\n"; }

void write_history(const History& history, ReportFolder folder) {
  folder.require_replaceable({"history.json", "history.md", "history.html"});
  folder.write("history.json", history_json(history));
  folder.write("history.md", markdown_document(history_document(history)));
  folder.write("history.html", history_html(history));
}

}  // namespace sdpa
