#include "bench/report/summary.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "bench/base/numbers.h"
#include "bench/problem/axes.h"
#include "bench/report/repeat.h"

namespace sdpa {
namespace {

constexpr std::array kStatuses{Status::ok,           Status::wrong,       Status::crashed,
                               Status::timeout,      Status::unsupported, Status::skipped,
                               Status::out_of_memory};

// It names the timer that served, which need not be the one asked for.
std::string setting_of(const Run& run) {
  const auto by = [&](Timer timer) {
    return std::ranges::any_of(run.results, [&](const Result& result) {
      return result.time && result.time->timer == name_of(timer);
    });
  };
  const Timer timer = by(Timer::events) && !by(Timer::cupti) ? Timer::events : run.measure.timer;
  return fmt::format("{} ({}): {}", fact_of(run.environment, "device"),
                     fact_of(run.environment, "device_id"), conditions_of(run, name_of(timer)));
}

// Of the output; for a backward pass, of the worst gradient too. NaN is worse than any.
std::optional<ErrorSummary> worst_error(const Result& result) {
  std::optional<ErrorSummary> worst = result.error;
  for (const auto& [name, error] : result.gradient_errors) {
    if (!worst || std::isnan(error.relative) || error.relative > worst->relative) worst = error;
  }
  return worst;
}

std::string error_text(double error) {
  std::string text = error == 0 ? "0" : fmt::format("{:.1e}", error);
  if (text.size() == 7 && text[5] == '0') text.erase(5, 1);
  return text;
}

// Rounded down, so that a figure on a threshold has met it.
std::string pcc_text(double pcc) { return fmt::format("{:.5f}", std::floor(pcc * 1e5) / 1e5); }

std::string outcome_text(const Entry& entry) {
  const Result& result = *entry.result;
  if (!entry.false_time.empty()) return "false time";
  if (!entry.ranked()) return status_text(result);
  Words marks;
  if (entry.place == Place::winner || entry.place == Place::tie) marks = {name_of(entry.place)};
  if (!entry.is_exact()) marks.push_back(fmt::format("lossy ({})", name_of(result.accuracy)));
  if (result.notes.contains("padded")) marks.emplace_back("padded");
  return join(marks, " ");
}

bool has_caution(const Analysis& analysis, const Result& result) {
  return std::ranges::any_of(result.cautions,
                             [&](const Caution& caution) { return analysis.shows(caution); });
}

Row ranking_row(const Analysis& analysis, const Entry& entry, std::ptrdiff_t rivals) {
  const Result& result = *entry.result;
  Words time(5);
  if (entry.ranked()) {
    const Efficiency& efficiency = entry.efficiency;
    const auto [low, high] = result.time->ci_us;
    const double median = entry.median_us();
    const char* mark = has_caution(analysis, result) ? "*" : "";
    time = {time_text(median), mark + percent_text(std::max(high - median, median - low) / median),
            figure(*efficiency.tflops), figure(*efficiency.gb_per_s),
            efficiency.roof ? fmt::format("{:.0f}%", 100 * efficiency.roof->share) : ""};
  }
  const auto error = worst_error(result);
  const bool has_rival = entry.speedup && rivals > 1;
  const bool apart = entry.ranked() && analysis.conditions.size() > 1;
  return {.cells = {"", result.backend, apart ? std::to_string(entry.conditions + 1) : "", time[0],
                    time[1], time[2], time[3], time[4], error ? error_text(error->relative) : "",
                    error ? pcc_text(error->pcc) : "",
                    !has_rival          ? ""
                    : entry.is_baseline ? "baseline"
                                        : times_text(*entry.speedup),
                    outcome_text(entry)},
          .strong = entry.leads()};
}

}  // namespace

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
  for (const Status status : kStatuses) {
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

std::string standing_text(const Standing& standing) {
  return fmt::format("{}{}{}.{}{}", standing.headline, standing.margin.empty() ? "" : ", ",
                     standing.margin, standing.detail.empty() ? "" : " ", standing.detail);
}

std::string item_text(const Finding::Item& item) {
  return item.text.empty() ? item.subject : item.subject + ": " + item.text;
}

Words repeat_command(const Analysis& analysis, const Entry& entry) {
  return repeat_command(analysis.run, analysis.backends[entry.backend], entry.result->problem,
                        analysis.timed);
}

Example example_of(const Analysis& analysis, const Finding::Group& group) {
  const Result& result = *group.example->result;
  if (!result.smallest)
    return {"Such as " + result.id + ": " + result.reason,
            repeat_command(analysis, *group.example)};
  const auto& [problem, reason] = *result.smallest;
  return {"The smallest case that still fails is " + id_of(problem) + ": " + reason,
          repeat_command(analysis.run, analysis.backends[group.example->backend], problem, false)};
}

Table ranking_table(const Analysis& analysis, const Sweep& sweep, bool verdicts) {
  Table table{{{"case"}, {"backend"}, {"set"}}};
  for (const char* title : {"time", "±", "TFLOP/s", "GB/s", "roof", "error", "PCC", "speed-up"}) {
    table.columns.push_back({title, true});
  }
  table.columns.push_back({""});
  for (const SweepCase& c : sweep.cases) {
    std::string label = c.label;
    for (const Entry& entry : analysis.contests[c.contest].entries) {
      if (entry.result->status != Status::ok && !is_fault(entry.result->status)) continue;
      const auto is_rival = [&](const Entry& other) {
        return other.ranked() && other.conditions == entry.conditions;
      };
      Row& row = table.rows.emplace_back(ranking_row(
          analysis, entry, std::ranges::count_if(analysis.contests[c.contest].entries, is_rival)));
      row.cells[0].swap(label);
      if (verdicts) row.remark = entry.efficiency.verdict;
    }
  }
  drop_empty_columns(table);
  return table;
}

Table table_by_backend(const Analysis& analysis, const std::string& first, bool numeric) {
  Table table{{{first}}};
  for (const BackendInfo& info : analysis.backends) table.columns.push_back({info.name, numeric});
  return table;
}

Table totals_table(const Analysis& analysis) {
  Table table{{{"step"},
               {"calls", true},
               {"backend"},
               {"set"},
               {"per step", true},
               {"per token", true},
               {"largest part"}}};
  const bool apart = analysis.conditions.size() > 1;
  for (const Total& total : analysis.totals) {
    Words head{total.label, std::to_string(total.calls)};
    for (const StepTime& time : total.times) {
      const std::string& part = time.largest_part;
      table.rows.push_back(
          {{head[0], head[1],
            analysis.backends[time.backend].name + (time.is_exact ? "" : " (lossy)"),
            apart ? std::to_string(time.conditions + 1) : "", time_text(time.us),
            total.tokens ? time_text(time.us / *total.tokens) : "",
            part.empty() ? "" : percent_text(time.largest_share) + " " + part}});
      head = Words(2);
    }
  }
  drop_empty_columns(table);
  return table;
}

std::vector<std::pair<std::string, Standing>> program_standings(const Analysis& analysis) {
  std::vector<std::pair<std::string, Standing>> standings;
  for (const Total& total : analysis.totals) {
    if (auto standing = standing_of(analysis, total)) {
      standings.emplace_back("all calls of " + total.label, std::move(*standing));
    }
  }
  return standings;
}

Table costs_table(const Analysis& analysis) {
  Table table = table_by_backend(analysis, "feature", true);
  for (const FeatureCost& cost : analysis.costs) {
    if (table.rows.empty() || table.rows.back().cells[0] != cost.feature) {
      table.rows.emplace_back(Row{Words(table.columns.size())}).cells[0] = cost.feature;
    }
    table.rows.back().cells[1 + cost.backend] = times_text(cost.ratio);
  }
  drop_empty_columns(table);
  return table;
}

Table backends_table(const Analysis& analysis) {
  std::vector<std::map<Status, int>> counts(analysis.backends.size());
  for (const Contest& contest : analysis.contests) {
    for (const Entry& entry : contest.entries) ++counts[entry.backend][entry.result->status];
  }
  Table table{{{"backend"}}};
  for (const Status status : kStatuses) table.columns.push_back({name_of(status), true});
  for (std::size_t backend = 0; backend < counts.size(); ++backend) {
    Words& cells = table.rows.emplace_back(Row{{analysis.backends[backend].name}}).cells;
    for (const Status status : kStatuses) {
      const int count = counts[backend][status];
      cells.push_back(count > 0 || status == Status::ok ? std::to_string(count) : "");
    }
  }
  drop_empty_columns(table);
  return table;
}

}  // namespace sdpa
