// The tables of times, counters and totals.
#include <fmt/core.h>

#include <cmath>

#include "bench/analysis/shortfalls.h"
#include "bench/base/numbers.h"
#include "bench/report/run/summary.h"

namespace sdpa {
namespace {

template <class T>
std::string cell(const std::optional<T>& value, std::string (*text)(double)) {
  return value ? text(static_cast<double>(*value)) : "";
}

std::string gigaflops_text(double flops) { return number_text(flops / 1e9); }

// Rounded down, so that a value on a threshold has met it.
std::string pcc_text(double pcc) { return fmt::format("{:.5f}", std::floor(pcc * 1e5) / 1e5); }

std::string outcome_text(const Entry& entry) {
  const Result& result = *entry.result;
  if (!entry.false_time.empty()) return "false time";
  if (!entry.ranked()) return status_text(result);
  Words marks = marks_of(result);
  if (entry.place == Place::winner || entry.place == Place::tie)
    marks.insert(marks.begin(), name_of(entry.place));
  return join(marks, " ");
}

Row ranking_row(const Analysis& analysis, const Entry& entry) {
  const Result& result = *entry.result;
  Words time(5);
  if (entry.ranked()) {
    const Efficiency& efficiency = entry.efficiency;
    const char* mark = has_caution(analysis, result) ? "*" : "";
    time = {time_text(entry.median_us()), mark + percent_text(entry.spread()),
            number_text(*efficiency.tflops), number_text(*efficiency.gb_per_s),
            efficiency.roof ? fmt::format("{:.0f}%", 100 * efficiency.roof->share) : ""};
  }
  const auto error = entry.worst_error();
  const std::string speedup = entry.is_baseline ? "baseline" : cell(entry.speedup, ratio_text);
  const bool apart = entry.ranked() && analysis.conditions.size() > 1;
  return {.cells = {"", result.backend, apart ? std::to_string(entry.conditions + 1) : "", time[0],
                    time[1], time[2], time[3], time[4], error ? error_text(error->relative) : "",
                    error ? pcc_text(error->pcc) : "", entry.has_rival ? speedup : "",
                    outcome_text(entry)},
          .strong = entry.leads()};
}

Row counters_row(const Entry& entry, const Counters& counters) {
  const Result& result = *entry.result;
  Words metrics;
  for (const auto& [name, value] : counters.metrics) {
    metrics.push_back(fmt::format("{} = {:.12g}", name, value));
  }
  return {
      .cells = {"", result.backend, cell(executed_flops(counters), gigaflops_text),
                cell(entry.efficiency.flop_waste, ratio_text),
                cell(counters.dram_bytes, bytes_text),
                cell(entry.efficiency.byte_waste, ratio_text),
                cell(counters.tensor_pipe, percent_text), cell(counters.occupancy, percent_text),
                cell(result.extra_memory_bytes, bytes_text)},
      .remark = join(metrics, ", ")};
}

}  // namespace

Table ranking_table(const Analysis& analysis, const Sweep& sweep, bool verdicts) {
  Table table{{{"case"}, kBackendColumn, {"set"}}};
  for (const char* title : {"time", "±", "TFLOP/s", "GB/s", "roof", "error", "PCC", "speed-up"}) {
    table.columns.push_back({title, true});
  }
  table.columns.push_back({""});
  for (const SweepCase& c : sweep.cases) {
    std::string label = c.label;
    for (const Entry& entry : analysis.cases[c.index].entries) {
      if (!was_run(*entry.result)) continue;
      Row& row = table.rows.emplace_back(ranking_row(analysis, entry));
      row.cells[0].swap(label);
      if (verdicts) row.remark = entry.efficiency.verdict;
    }
  }
  drop_empty_columns(table);
  return table;
}

Table counters_table(const Analysis& analysis, const Sweep& sweep) {
  Table table{{{"case"}, {"backend"}}};
  for (const char* title :
       {"GFLOP", "÷ useful", "DRAM", "÷ needed", "tensor pipe", "occupancy", "extra memory"}) {
    table.columns.push_back({title, true});
  }
  for (const SweepCase& c : sweep.cases) {
    std::string label = c.label;
    for (const Entry& entry : analysis.cases[c.index].entries) {
      const std::optional<Counters>& counters = entry.result->counters;
      if (!counters || entry.result->status != Status::ok) continue;
      if (!executed_flops(*counters) && !counters->dram_bytes && counters->metrics.empty())
        continue;
      table.rows.emplace_back(counters_row(entry, *counters)).cells[0].swap(label);
    }
  }
  drop_empty_columns(table);
  return table;
}

Table flops_table(const Analysis& analysis) {
  Table table{{{"sweep"}, {"dense GFLOP", true}, {"useful GFLOP", true}, {"useful share", true}}};
  for (const Sweep& sweep : analysis.sweeps) {
    double dense = 0;
    double useful = 0;
    for (const SweepCase& c : sweep.cases) {
      dense += analysis.cases[c.index].any().dense_flops;
      useful += analysis.cases[c.index].any().useful_flops;
    }
    table.rows.push_back({{sweep.name, gigaflops_text(dense), gigaflops_text(useful),
                           dense > 0 ? percent_text(useful / dense) : ""}});
  }
  return table;
}

Table table_by_backend(const Analysis& analysis, const std::string& first, bool numeric) {
  Table table{{{first}}};
  for (const BackendInfo& info : analysis.backends) table.columns.push_back({info.name, numeric});
  return table;
}

Table gains_table(const Analysis& analysis, const Recommendation& recommendation) {
  // Beside a format's name, "speed-up" would be read as that format's.
  const std::string& today = analysis.backends[analysis.today.value()].name;
  Table table{{{"sweep"},
               {"use"},
               {"today", true},
               {"then", true},
               {recommendation.has_quantised ? "over " + today : "speed-up", true},
               {"least", true},
               {"saves"}}};
  for (const Gain& gain : recommendation.gains) {
    Words& cells = table.rows.emplace_back(Row{Words(table.columns.size())}).cells;
    cells[0] = gain.label;
    cells[1] =
        gain.backends.empty() ? "no exact time" : listing(analysis.names_of(gain.backends), 3);
    if (gain.savings.empty()) continue;
    const auto [least, most] = std::ranges::minmax(gain.savings, {}, &Saving::saved_us);
    const bool is_one = gain.savings.size() == 1;
    if (is_one) cells[2] = time_text(most.today_us);
    if (most.saved_us() == 0) continue;
    if (is_one) cells[3] = time_text(most.best_us);
    cells[4] = ratio_text(gain.mean_ratio());
    if (!is_one) cells[5] = ratio_text(std::ranges::min(gain.savings, {}, &Saving::ratio).ratio());
    const std::string from = least.saved_us() > 0 ? time_text(least.saved_us()) + " to " : "up to ";
    cells[6] = fmt::format("{}{} per {}", is_one ? "" : from, time_text(most.saved_us()),
                           gain.is_per_step ? "step" : "call");
  }
  drop_empty_columns(table);
  return table;
}

Table totals_table(const Analysis& analysis) {
  Table table{{{"step"},
               {"calls", true},
               kBackendColumn,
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

Table feature_costs_table(const Analysis& analysis) {
  Table table = table_by_backend(analysis, "feature", true);
  for (const FeatureCost& cost : analysis.feature_costs) {
    if (table.rows.empty() || table.rows.back().cells[0] != cost.feature) {
      table.rows.emplace_back(Row{Words(table.columns.size())}).cells[0] = cost.feature;
    }
    table.rows.back().cells[1 + cost.backend] = ratio_text(cost.ratio);
  }
  drop_empty_columns(table);
  return table;
}

Table backends_table(const Analysis& analysis) {
  std::vector<std::map<Status, int>> counts(analysis.backends.size());
  for (const RankedCase& ranked : analysis.cases) {
    for (const Entry& entry : ranked.entries) ++counts[entry.backend][entry.result->status];
  }
  Table table{{{"backend"}}};
  for (const Status status : kStatusesShown) table.columns.push_back({name_of(status), true});
  for (std::size_t backend = 0; backend < counts.size(); ++backend) {
    Words& cells = table.rows.emplace_back(Row{{analysis.backends[backend].name}}).cells;
    for (const Status status : kStatusesShown) {
      const int count = counts[backend][status];
      cells.push_back(count > 0 || status == Status::ok ? std::to_string(count) : "");
    }
  }
  drop_empty_columns(table);
  return table;
}

}  // namespace sdpa
