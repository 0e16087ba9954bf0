#include "bench/report/run/cache_tables.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "bench/base/numbers.h"
#include "bench/report/run/summary.h"

namespace sdpa {
namespace {

// The answer comes first, since a narrow screen shows only the first columns.
Row format_row(const CacheFormat& format, std::string speedup, std::string pace) {
  return {{format.name, std::move(speedup), std::move(pace),
           format.loss ? error_text(*format.loss) : "", std::to_string(format.bytes_per_token), "",
           "", "", ""}};
}

Row timed_row(const CacheFormat& format, const FormatTime& time, bool has_speedups) {
  const Result& result = *time.entry->result;
  const bool is_baseline = has_speedups && !is_quantised(*format.problem) && time.entry->is_exact();
  Row row = time.speedup
                ? format_row(format, ratio_text(time.speedup->value), name_of(time.speedup->pace))
                : format_row(format, is_baseline ? "baseline" : "", "");
  const Words own{time_text(time.entry->median_us()), result.backend,
                  result.error ? error_text(result.error->relative) : "",
                  join(marks_of(result), ", ")};
  std::ranges::copy_backward(own, row.cells.end());
  if (!time.entry->is_exact()) row.cells[0] += ", lossy";
  if (time.speedup && time.speedup->changes_backend)
    row.remark = "With " + change_text(result.backend, time.speedup->over->result->backend) + ".";
  return row;
}

Row summary_row(const FormatSummary& summary, bool is_timed, bool names_baseline) {
  Words counts;
  for (const auto& [pace, count] : summary.paces)
    counts.push_back(fmt::format("{} {}", count, name_of(pace)));
  if (is_timed && summary.uncompared > 0)
    counts.push_back(fmt::format("{} not compared", summary.uncompared));
  Words remarks;
  Words changes;
  for (const auto& [names, shapes] : summary.changes_of_backend)
    changes.push_back(change_text(names.first, names.second) + " in " + quantity(shapes, "shape"));
  if (!changes.empty()) remarks.push_back("With " + listing(changes) + ".");
  if (summary.slowest && summary.paces.size() > 1) {
    remarks.push_back(fmt::format("{} on {}.",
                                  summary.paces.at(Pace::slower) > 1 ? "Slowest" : "Slower",
                                  summary.slowest->label));
  }
  if (summary.is_lossy && !summary.errors.empty())
    remarks.push_back("The kernel's own error adds " + range_text(summary.errors, error_text) +
                      ".");
  if (summary.dequantised > 0) {
    remarks.push_back(fmt::format("In {}, the best backend dequantises and then attends.",
                                  quantity(summary.dequantised, "shape")));
  }
  if (!summary.setting.empty()) remarks.push_back("On " + summary.setting + ".");
  return {
      .cells = {summary.name + (summary.is_lossy ? ", lossy" : ""),
                range_text(summary.speedups, ratio_text), names_baseline ? summary.baseline : "",
                join(counts, ", "), range_text(summary.losses, error_text),
                range_text(summary.bytes_per_token,
                           [](double n) { return fmt::format("{:.0f}", n); })},
      .remark = join(remarks, " ")};
}

Json speedup_json(const std::optional<Speedup>& speedup) {
  if (!speedup) return {};
  return {{"value", speedup->value},
          {"interval", speedup->interval},
          {"pace", name_of(speedup->pace)},
          {"over", speedup->over->result->backend},
          {"changes_backend", speedup->changes_backend}};
}

Json format_json(const CacheFormat& format) {
  Json times = Json::array();
  for (const FormatTime& time : format.times) {
    const Result& result = *time.entry->result;
    times.push_back({{"backend", result.backend},
                     {"median_us", time.entry->median_us()},
                     {"error", result.error ? Json(result.error->relative) : Json()},
                     {"accuracy", name_of(result.accuracy)},
                     {"dequantised", is_dequantised(result)},
                     {"speedup", speedup_json(time.speedup)},
                     {"own_speedup", speedup_json(time.own_speedup)}});
  }
  return {{"name", format.name},
          {"id", format.id},
          {"cache_bytes_per_token", format.bytes_per_token},
          {"loss", format.loss ? Json(*format.loss) : Json()},
          {"times", times}};
}

}  // namespace

std::string title_of(const FormatComparison& comparison) {
  return comparison.sweep + ": " + comparison.id +
         (comparison.setting.empty() ? "" : " on " + comparison.setting);
}

Table formats_table(const FormatComparison& comparison) {
  Table table{{{"cache"},
               {"speed-up", true},
               {""},
               {"loss", true},
               {"B/token", true},
               {"time", true},
               kBackendColumn,
               {"error", true},
               {""}}};
  for (const CacheFormat& format : comparison.formats) {
    for (const FormatTime& time : format.times) {
      if (time.is_best) table.rows.push_back(timed_row(format, time, comparison.shortfall.empty()));
    }
    if (!format.is_verified) {
      table.rows.push_back(format_row(format, "", "none verified"));
    } else if (format.times.empty()) {
      table.rows.push_back(format_row(format, "", has_times(comparison) ? "no time" : ""));
    }
  }
  drop_empty_columns(table);
  return table;
}

Table own_speedups_table(const Analysis& analysis, const FormatComparison& comparison) {
  Table table = table_by_backend(analysis, "cache", false);
  bool says_more = false;
  for (const CacheFormat& format : comparison.formats) {
    Words cells(table.columns.size());
    for (const FormatTime& time : format.times) {
      if (!time.own_speedup) continue;
      says_more = says_more || !time.is_best || !time.speedup ||
                  time.speedup->value != time.own_speedup->value;
      Words words = marks_of(*time.entry->result);
      words.insert(words.begin(),
                   ratio_text(time.own_speedup->value) + " " + name_of(time.own_speedup->pace));
      cells[0] = format.name;
      cells[1 + time.entry->backend] = join(words, ", ");
    }
    if (!cells[0].empty()) table.rows.push_back({cells});
  }
  if (!says_more) table.rows.clear();
  drop_empty_columns(table);
  return table;
}

Table format_summary_table(const std::vector<FormatComparison>& comparisons) {
  if (comparisons.size() < 2) return {};
  Table table{
      {{"cache"}, {"speed-up", true}, {"over"}, {"shapes"}, {"loss", true}, {"B/token", true}}};
  const bool is_timed = std::ranges::any_of(comparisons, has_times);
  const std::string& first = comparisons.front().baseline;
  const bool has_one_baseline =
      std::ranges::count(comparisons, first, &FormatComparison::baseline) ==
      std::ssize(comparisons);
  if (has_one_baseline) table.columns[1].title = "over " + first;
  for (const FormatSummary& summary : format_summaries_of(comparisons))
    table.rows.push_back(summary_row(summary, is_timed, is_timed && !has_one_baseline));
  drop_empty_columns(table);
  return table;
}

Table leading_formats_table(const std::vector<FormatComparison>& comparisons) {
  return comparisons.size() > 1 ? format_summary_table(comparisons)
                                : formats_table(comparisons.at(0));
}

Json formats_json(const std::vector<FormatComparison>& comparisons) {
  Json all = Json::array();
  for (const FormatComparison& comparison : comparisons) {
    Json formats = Json::array();
    for (const CacheFormat& format : comparison.formats) formats.push_back(format_json(format));
    all.push_back({{"id", comparison.id},
                   {"sweep", comparison.sweep},
                   {"baseline", comparison.baseline},
                   {"setting", comparison.setting},
                   {"formats", formats}});
  }
  return all;
}

}  // namespace sdpa
