#include "bench/report/counts.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "bench/base/numbers.h"
#include "bench/base/parallel.h"
#include "bench/report/table.h"
#include "bench/results/format.h"

namespace sdpa {
namespace {

// A million cases of 2^64 FLOPs, each called 2^30 times, still fit.
using Wide = unsigned __int128;

struct Sum {
  Wide dense = 0;
  Wide useful = 0;
  Wide bytes = 0;

  void add(const Work& work, Wide calls) {
    dense += work.dense * calls;
    useful += work.useful * calls;
    bytes += work.bytes * calls;
  }
};

std::string grouped(Wide count) {
  std::string digits = fmt::to_string(count);
  for (std::int64_t place = std::ssize(digits) - 3; place > 0; place -= 3)
    digits.insert(place, ",");
  return digits;
}

Row row_of(std::string name, std::string calls, const Sum& sum, std::string per_token = "") {
  const auto bytes = static_cast<double>(sum.bytes);
  return {{std::move(name), std::move(calls), grouped(sum.dense), grouped(sum.useful),
           bytes_text(bytes), number_text(bytes > 0 ? static_cast<double>(sum.useful) / bytes : 0),
           std::move(per_token)}};
}

// The entry with this name, in the order of first appearance.
template <class Entries>
auto& group_named(Entries& entries, std::string_view name) {
  const auto found = std::find_if(entries.rbegin(), entries.rend(),
                                  [&](const auto& entry) { return entry.first == name; });
  return found != entries.rend()
             ? found->second
             : entries.emplace_back(name, typename Entries::value_type::second_type()).second;
}

std::string sweep_counts_text(std::string_view name, const std::vector<const Count*>& counts,
                              Sum& all) {
  Table table{{{"case"},
               {"calls", true},
               {"dense FLOPs", true},
               {"useful FLOPs", true},
               {"bytes", true},
               {"FLOPs/byte", true},
               {"cache B/token", true}}};
  const bool has_codes =
      std::ranges::any_of(counts, [](const Count* count) { return is_quantised(*count->problem); });
  Sum total;
  for (const Count* count : counts) {
    const auto& calls = count->sweep->calls;
    Sum one;
    one.add(count->work, 1);
    table.rows.push_back(row_of(std::string(count->id), calls ? std::to_string(*calls) : "", one,
                                has_codes ? grouped(cache_bytes_per_token(*count->problem)) : ""));
    total.add(count->work, calls.value_or(1));
    all.add(count->work, calls.value_or(1));
  }
  table.rows.push_back(row_of("total", "", total));
  drop_empty_columns(table);
  return terminal_paragraph(name, 0) + terminal_table(std::move(table)) + "\n";
}

std::string operators_text(const std::vector<Count>& counts, const Sum& all) {
  std::vector<std::pair<std::string_view, Sum>> operators;
  for (const Count& count : counts) {
    for (const auto& [name, per_pair] : products_of(*count.problem)) {
      group_named(operators, name)
          .add({.dense = count.work.dense_pairs * per_pair,
                .useful = count.work.useful_pairs * per_pair},
               count.sweep->calls.value_or(1));
    }
  }
  operators.emplace_back("total", all);
  Table table{{{"operator"}, {"dense FLOPs", true}, {"useful FLOPs", true}, {"share", true}}};
  for (const auto& [name, sum] : operators) {
    table.rows.push_back(
        {{std::string(name), grouped(sum.dense), grouped(sum.useful),
          percent_text(static_cast<double>(sum.dense) / std::max<double>(all.dense, 1))}});
  }
  return "All sweeps\n" + terminal_table(std::move(table));
}

}  // namespace

std::string counts_text(const std::vector<Count>& counts) {
  std::vector<std::pair<std::string_view, std::vector<const Count*>>> sweeps;
  for (const Count& count : counts) group_named(sweeps, count.sweep->sweep).push_back(&count);
  std::string text;
  Sum all;
  for (const auto& [name, members] : sweeps) text += sweep_counts_text(name, members, all);
  return text + operators_text(counts, all);
}

std::string counts_json(const std::vector<Count>& counts) {
  std::vector<std::string> lines(counts.size());
  parallel_for(std::ssize(counts), 1e4, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) {
      const auto& [id, sweep, problem, work] = counts[i];
      lines[i] = fmt::format(
          R"({{"id":{},"sweep":{},"calls":{},"case":{},"flops":{{"dense":{},"useful":{},"executed":null}},"bytes":{},"cache_bytes_per_token":{}}})",
          to_text(id), to_text(sweep->sweep), sweep->calls.value_or(1),
          to_text(case_to_json(*problem)), work.dense, work.useful, work.bytes,
          cache_bytes_per_token(*problem));
    }
  });
  return "[\n" + join(lines, ",\n") + "\n]\n";
}

}  // namespace sdpa
