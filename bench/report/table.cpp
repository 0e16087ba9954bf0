#include "bench/report/table.h"

#include <algorithm>
#include <numeric>

namespace sdpa {
namespace {

constexpr std::size_t kGap = 2;

std::string terminal_line(const Table& table, const Words& cells,
                          const std::vector<std::size_t>& widths) {
  std::string line;
  for (std::size_t i = 0; i < cells.size(); ++i) {
    const std::string cell = widths[i] == 0 ? "" : clip(cells[i], widths[i]);
    const std::string padding(widths[i] - width_of(cell), ' ');
    line.append(kGap, ' ').append(table.columns[i].numeric ? padding + cell : cell + padding);
  }
  line.erase(line.find_last_not_of(' ') + 1);
  return clip(line, kTerminalWidth) + '\n';
}

}  // namespace

void drop_empty_columns(Table& table) {
  for (std::size_t i = table.columns.size(); i-- > 0;) {
    if (std::ranges::any_of(table.rows, [i](const Row& row) { return !row.cells[i].empty(); })) {
      continue;
    }
    table.columns.erase(table.columns.begin() + i);
    for (Row& row : table.rows) row.cells.erase(row.cells.begin() + i);
  }
}

void add_remarks_column(Table& table) {
  if (std::ranges::any_of(table.rows, [](const Row& row) { return !row.remark.empty(); })) {
    table.columns.push_back({""});
    for (Row& row : table.rows) row.cells.push_back(row.remark);
  }
}

std::string terminal_table(Table table) {
  if (table.rows.empty()) return "";
  Words titles;
  std::vector<std::size_t> widths;
  widths.reserve(table.columns.size());
  for (const Column& column : table.columns) {
    widths.push_back(width_of(titles.emplace_back(one_line(column.title))));
  }
  for (Row& row : table.rows) {
    for (std::size_t i = 0; i < widths.size(); ++i) {
      row.cells[i] = one_line(row.cells[i]);
      widths[i] = std::max(widths[i], width_of(row.cells[i]));
    }
  }
  const auto too_wide = [&] {
    return std::accumulate(widths.begin(), widths.end(), kGap * widths.size()) > kTerminalWidth;
  };
  const bool own_lines = too_wide();
  if (own_lines) widths[0] = 0;
  while (too_wide() && std::ranges::max(widths) > 1) --*std::ranges::max_element(widths);

  std::string text = terminal_line(table, titles, widths);
  for (const Row& row : table.rows) {
    if (own_lines) text += terminal_paragraph(row.cells[0], kGap, 1);
    text += terminal_line(table, row.cells, widths);
    text += terminal_paragraph(row.remark, std::min<std::size_t>(widths[0], 40) + 3 * kGap);
  }
  return text;
}

std::string terminal_paragraph(std::string_view text, std::size_t indent, std::size_t hanging) {
  std::string result;
  for (const std::string& line : wrap(text, kTerminalWidth - indent - hanging)) {
    result.append(result.empty() ? indent : indent + hanging, ' ').append(line).append("\n");
  }
  return result;
}

std::string terminal_sentence(std::string_view text) {
  return terminal_paragraph(one_line(text), 0, 2);
}

}  // namespace sdpa
