// A table of text, and its layout for a terminal, which escapes what it is given.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "bench/base/text.h"

namespace sdpa {

inline constexpr std::size_t kTerminalWidth = 100;

struct Column {
  std::string title;
  bool numeric = false;
  bool is_backend = false;
};

inline const Column kBackendColumn{.title = "backend", .is_backend = true};

struct Row {
  Words cells;          // one per column
  std::string remark;   // a line of its own below the row in a terminal; a last cell in Markdown
  bool strong = false;  // its backend is bold in Markdown
};

struct Table {
  std::vector<Column> columns;
  std::vector<Row> rows;
};

void drop_empty_columns(Table& table);
void add_remarks_column(Table& table);  // if any row has one

// Indented, and within kTerminalWidth: where it is too wide, the first column's cells get lines of
// their own, and then the widest text is clipped.
std::string terminal_table(Table table);
// Wrapped to kTerminalWidth. Lines after the first are indented by `hanging` more.
std::string terminal_paragraph(std::string_view text, std::size_t indent, std::size_t hanging = 0);
// The same from the left margin, whatever line ends the text has.
std::string terminal_sentence(std::string_view text);

}  // namespace sdpa
