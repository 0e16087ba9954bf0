#include "bench/report/markdown.h"

#include <fmt/core.h>

#include "bench/report/html.h"

namespace sdpa {
namespace {

// One line, also safe in a table's cell.
std::string escape_markdown(std::string_view text) {
  std::string line = one_line(text);
  line.erase(0, line.find_first_not_of(' '));
  const std::size_t after_number = line.find_first_not_of("0123456789");
  std::string result;
  for (std::size_t i = 0; i < line.size(); ++i) {
    const char c = line[i];
    const bool after_word = i > 0 && is_alphanumeric(line[i - 1]);
    const bool starts_block = (i == 0 && is_among(c, "+-=")) ||
                              (i == after_number && is_among(c, ".)") && line[i + 1] == ' ');
    const bool emphasises = c == '_' && !(after_word && is_alphanumeric(line[i + 1]));
    if (is_among(c, "&<>")) {
      result += c == '&' ? "&amp;" : c == '<' ? "&lt;" : "&gt;";
      continue;
    }
    if (starts_block || emphasises || is_among(c, "\\`*[]|~#$")) result += '\\';
    result += c;
    if (c == '@' && !after_word) result += "&#8203;";  // or GitHub would notify that user
  }
  return result;
}

std::string clipped(std::string_view text) { return clip(one_line(text), 600); }

}  // namespace

std::string inline_text(std::string_view text) { return escape_markdown(clipped(text)); }

std::string fit_into(const Words& pieces, std::size_t bytes) {
  std::string text;
  for (const std::string& piece : pieces) {
    if (text.size() + piece.size() + kCut.size() > bytes) return text.append(kCut);
    text += piece;
  }
  return text;
}

std::string markdown_fold(const std::string& title, const std::string& body, bool open) {
  return fmt::format("\n<details{}><summary>{}</summary>\n\n{}\n</details>\n", open ? " open" : "",
                     escape_html(clipped(title)), body);
}

std::string markdown_code(std::string_view code, std::string_view language) {
  std::string fence = "```";
  while (code.find(fence) != std::string_view::npos) fence += '`';
  return fmt::format("{0}{1}\n{2}\n{0}\n", fence, language, plain(code));
}

Words markdown_table(Table table) {
  if (table.rows.empty()) return {};
  add_remarks_column(table);
  std::string titles = "|";
  std::string rule = "|";
  for (const Column& column : table.columns) {
    titles += " " + escape_markdown(column.title) + " |";
    rule += column.numeric ? "--:|" : "---|";
  }
  Words lines{titles + "\n" + rule + "\n"};
  for (const Row& row : table.rows) {
    std::string& line = lines.emplace_back("|");
    for (std::size_t i = 0; i < row.cells.size(); ++i) {
      std::string cell = escape_markdown(row.cells[i]);
      cell.erase(cell.find_last_not_of(' ') + 1);
      const bool bold = row.strong && !cell.empty() && table.columns[i].is_backend;
      line.append(bold ? " **" : " ").append(cell).append(bold ? "** |" : " |");
    }
    line += '\n';
  }
  return lines;
}

}  // namespace sdpa
