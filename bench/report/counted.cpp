// What the hardware counted in one call, beside what the case needs.
#include <fmt/core.h>

#include "bench/base/numbers.h"
#include "bench/report/summary.h"

namespace sdpa {
namespace {

template <class T>
std::string cell(const std::optional<T>& value, std::string (*text)(double)) {
  return value ? text(static_cast<double>(*value)) : "";
}

std::string gigaflops_text(double flops) { return figure(flops / 1e9); }

Row counted_row(const Entry& entry, const Counters& counters) {
  const Result& result = *entry.result;
  Words metrics;
  for (const auto& [name, value] : counters.metrics) {
    metrics.push_back(fmt::format("{} = {:.12g}", name, value));
  }
  return {
      .cells = {"", result.backend, cell(executed_flops(counters), gigaflops_text),
                cell(entry.efficiency.flop_waste, times_text),
                cell(counters.dram_bytes, bytes_text),
                cell(entry.efficiency.byte_waste, times_text),
                cell(counters.tensor_pipe, percent_text), cell(counters.occupancy, percent_text),
                cell(result.extra_memory_bytes, bytes_text)},
      .remark = join(metrics, ", ")};
}

}  // namespace

Table counters_table(const Analysis& analysis, const Sweep& sweep) {
  Table table{{{"case"}, {"backend"}}};
  for (const char* title :
       {"GFLOP", "÷ useful", "DRAM", "÷ needed", "tensor pipe", "occupancy", "extra memory"}) {
    table.columns.push_back({title, true});
  }
  for (const SweepCase& c : sweep.cases) {
    std::string label = c.label;
    for (const Entry& entry : analysis.contests[c.contest].entries) {
      const std::optional<Counters>& counters = entry.result->counters;
      if (!counters || entry.result->status != Status::ok) continue;
      if (!executed_flops(*counters) && !counters->dram_bytes && counters->metrics.empty())
        continue;
      table.rows.emplace_back(counted_row(entry, *counters)).cells[0].swap(label);
    }
  }
  drop_empty_columns(table);
  return table;
}

}  // namespace sdpa
