#include "bench/report/trends.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "bench/base/numbers.h"
#include "bench/report/gate.h"
#include "bench/report/page.h"
#include "bench/results/fields.h"
#include "bench/results/format.h"
#include "bench/results/segments.h"

namespace sdpa {
namespace embedded {
std::string_view page_document();
std::string_view history_main();
}  // namespace embedded

namespace {

// The runs on either side of a change.
struct Range {
  Range(const History& history, const Trend& trend)
      : series(history.series[trend.series]),
        first(series.points[trend.first].occasion),
        last(series.points[trend.last].occasion),
        before(history.occasions[first]),
        after(history.occasions[last]) {}

  std::string commits() const {
    if (before.commit == after.commit) return "";
    return before.commit.substr(0, 12) + ".." + after.commit.substr(0, 12);
  }

  // But for the commit, and for the facts of other backends.
  std::vector<Difference> changes(const History& history) const {
    std::set<std::string> others;
    for (const Series& other : history.series) others.insert(other.backend);
    others.erase(series.backend);
    std::vector<Difference> list = differences(before.environment, after.environment);
    std::erase_if(list, [&](const Difference& d) {
      const std::string owner = d.what.substr(0, d.what.find(' '));
      return d.what == "commit" || others.contains(owner) || owner.ends_with(kBaseSuffix);
    });
    return list;
  }

  const Series& series;
  std::size_t first;
  std::size_t last;
  const Occasion& before;
  const Occasion& after;
};

std::string day_of(const Occasion& occasion) { return occasion.started.substr(0, 10); }

Row trend_row(const History& history, const Trend& trend) {
  const Range range(history, trend);
  Words remarks;
  if (trend.machine) {
    remarks.push_back("perhaps the machine, whose calibration moved " +
                      change_text(*trend.machine));
  }
  const std::vector<Difference> changes = range.changes(history);
  if (!changes.empty()) remarks.push_back("changed: " + differences_text(changes));
  return {
      {range.series.id, range.series.backend, change_text(trend.ratio),
       trend.is_creep ? "creep" : "step", fmt::format("{} to {}", range.first + 1, range.last + 1),
       day_of(range.after), range.commits()},
      join(remarks, "; ")};
}

Table trends_table(const History& history, bool slower) {
  Table table{
      {{"case"}, {"backend"}, {"time", true}, {"kind"}, {"runs"}, {"seen on"}, {"commits"}}};
  for (const Trend& trend : history.trends) {
    if ((trend.ratio > 1) == slower) table.rows.push_back(trend_row(history, trend));
  }
  drop_empty_columns(table);
  return table;
}

Json series_json(const Series& series) {
  Json json;
  json["id"] = series.id;
  json["backend"] = series.backend;
  json["conditions"] = series.conditions;
  for (const Point& point : series.points) {
    json["runs"].push_back(point.occasion);
    json["median_us"].push_back(point.median_us);
  }
  return json;
}

Json trend_json(const History& history, const Trend& trend) {
  const Range range(history, trend);
  Json json;
  const Writer write{json};
  write("id", range.series.id);
  write("backend", range.series.backend);
  write("series", trend.series);
  write("kind", std::string(trend.is_creep ? "creep" : "step"));
  write("ratio", trend.ratio);
  write("last_before", range.first);
  write("first_after", range.last);
  write("commits", Words{range.before.commit, range.after.commit});
  write("machine", trend.machine);
  write("environment", range.changes(history));
  return json;
}

Json whole_json(const History& history) {
  Json json;
  json["format_version"] = kFormatVersion;
  json["threshold"] = history.threshold;
  for (const char* list : {"changes", "runs", "series"}) json[list] = Json::array();
  for (const Trend& trend : history.trends) json["changes"].push_back(trend_json(history, trend));
  for (const Occasion& occasion : history.occasions) {
    Json& run = json["runs"].emplace_back();
    run["started"] = occasion.started;
    run["label"] = occasion.label;
    run["commit"] = occasion.commit;
  }
  for (const Series& series : history.series) json["series"].push_back(series_json(series));
  return json;
}

}  // namespace

Document history_document(const History& history) {
  Document document{.title = "History",
                    .sections = {{"Slower, the latest first", trends_table(history, true)},
                                 {"Faster, the latest first", trends_table(history, false)}}};
  const std::size_t slower = document.sections[0].table.rows.size();
  const std::size_t faster = document.sections[1].table.rows.size();
  const std::string first = day_of(history.occasions.front());
  document.lines = {fmt::format(
      "{}{}; {} series, each one backend on one case under one set of conditions",
      quantity(history.occasions.size(), "run"),
      first.empty() ? "" : fmt::format(", {} to {}", first, day_of(history.occasions.back())),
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

std::string history_json(const History& history) { return to_text(whole_json(history)) + "\n"; }

void write_history(const History& history, ReportFolder folder) {
  const Document document = history_document(history);
  Json json = whole_json(history);
  folder.require_replaceable({"history.json", "history.md", "history.html"});
  folder.write("history.json", to_text(json) + "\n");
  folder.write("history.md", markdown_document(document));
  json["document"] = document_json(document);
  folder.write("history.html", page_of(document.title, to_text(json),
                                       {embedded::page_document(), embedded::history_main()}));
}

}  // namespace sdpa
