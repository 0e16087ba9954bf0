// What ran where, and why not, in few lines however many cases there are.
#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "bench/report/run/summary.h"

namespace sdpa {
namespace {

constexpr std::size_t kMostRows = 30;

using Cases = std::vector<std::size_t>;  // in Sweep::cases

std::string cases_text(const Sweep& sweep, const Cases& cases) {
  constexpr std::size_t kMostNamed = 2;
  if (cases.size() == sweep.cases.size()) return "";
  const std::string rule = cases.size() > 1 ? rule_for(sweep, cases) : "";
  if (!rule.empty()) return " at " + rule;
  if (cases.size() > kMostNamed) return " in " + quantity(cases.size(), "case");
  Words labels;
  for (const std::size_t c : cases) labels.push_back(sweep.cases[c].label);
  return " at " + listing(labels);
}

// For each case, a cell for each backend.
std::vector<Words> outcomes_of(const Analysis& analysis, const Sweep& sweep) {
  std::vector<Words> outcomes;
  for (const SweepCase& c : sweep.cases) {
    Words& cells = outcomes.emplace_back(analysis.backends.size());
    for (const Entry& entry : analysis.cases[c.index].entries) {
      const Result& result = *entry.result;
      std::string& cell = cells[entry.backend] = status_text(result);
      if (result.status != Status::ok) continue;
      if (result.notes.contains("as_mask")) cell += " as mask";
      if (is_dequantised(result)) cell += " dequantised";
    }
  }
  for (std::size_t i = 0; i < sweep.refusals.size(); ++i) {
    const Refusal& refusal = sweep.refusals[i];
    const char* word = refusal.status == Status::unsupported ? "no" : name_of(refusal.status);
    for (const std::size_t c : refusal.cases) {
      for (const std::size_t backend : refusal.backends) {
        outcomes[c][backend] = fmt::format("{} [{}]", word, i + 1);
      }
    }
  }
  return outcomes;
}

// A row for each set of cases with the same outcomes, or none where no rule tells one from the
// rest.
std::vector<Row> rows_by_outcome(const Sweep& sweep, const std::vector<Words>& outcomes) {
  std::map<Words, Cases> by_outcome;
  for (std::size_t i = 0; i < outcomes.size(); ++i) by_outcome[outcomes[i]].push_back(i);
  if (by_outcome.size() > kMostRows) return {};
  std::vector<Cases> groups;
  groups.reserve(by_outcome.size());
  for (auto& [cells, cases] : by_outcome) groups.push_back(std::move(cases));
  std::ranges::sort(groups);
  std::vector<Row> rows;
  for (const Cases& cases : groups) {
    const std::string rule = groups.size() == 1  ? "all"
                             : cases.size() == 1 ? sweep.cases[cases[0]].label
                                                 : rule_for(sweep, cases);
    if (rule.empty()) return {};
    Words& cells = rows.emplace_back(Row{outcomes[cases[0]]}).cells;
    cells.insert(cells.begin(), fmt::format("{} ({})", rule, quantity(cases.size(), "case")));
  }
  return rows;
}

// A row for each status, with each backend's count.
std::vector<Row> rows_by_status(const Analysis& analysis, const Sweep& sweep) {
  constexpr std::array kRowOrder{Status::ok,      Status::wrong,         Status::unsupported,
                                 Status::skipped, Status::out_of_memory, Status::crashed,
                                 Status::timeout};
  std::map<std::pair<const Status*, std::string>, std::vector<int>> counts;
  for (const SweepCase& c : sweep.cases) {
    for (const Entry& entry : analysis.cases[c.index].entries) {
      const Result& result = *entry.result;
      const auto key = std::pair(std::ranges::find(kRowOrder, result.status), status_text(result));
      ++counts.try_emplace(key, analysis.backends.size()).first->second[entry.backend];
    }
  }
  std::vector<Row> rows;
  for (const auto& [key, by_backend] : counts) {
    Words& cells = rows.emplace_back(Row{{key.second}}).cells;
    for (const int count : by_backend) cells.push_back(count > 0 ? std::to_string(count) : "");
  }
  return rows;
}

}  // namespace

std::string refusal_text(const Analysis& analysis, const Sweep& sweep, const Refusal& refusal) {
  return fmt::format("{} {}{}{}: {}", listing(analysis.names_of(refusal.backends)),
                     name_of(refusal.status), cases_text(sweep, refusal.cases),
                     refusal.is_example ? ", for example" : "", refusal.reason);
}

Table support_table(const Analysis& analysis, const Sweep& sweep) {
  const std::vector<Words> outcomes = outcomes_of(analysis, sweep);
  Table table = table_by_backend(analysis, sweep.cases.size() > 1 ? "case" : "", false);
  if (sweep.cases.size() <= kMostRows) {
    for (std::size_t i = 0; i < outcomes.size(); ++i) {
      Words& cells = table.rows.emplace_back(Row{outcomes[i]}).cells;
      cells.insert(cells.begin(), sweep.cases[i].label);
    }
    return table;
  }
  table.rows = rows_by_outcome(sweep, outcomes);
  if (!table.rows.empty()) return table;
  table = table_by_backend(analysis, "of " + quantity(sweep.cases.size(), "case"), true);
  table.rows = rows_by_status(analysis, sweep);
  return table;
}

}  // namespace sdpa
