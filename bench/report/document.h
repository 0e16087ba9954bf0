// A verdict with the tables behind it, as `compare` and `history` give one.
#pragma once

#include <string>
#include <vector>

#include "bench/gate/outcome.h"
#include "bench/problem/axes.h"
#include "bench/report/table.h"

namespace sdpa {

struct Section {
  std::string title;
  Table table;            // the section is left out if this has no rows
  bool is_minor = false;  // folded, or cut short in a terminal
};

struct Document {
  std::string title;
  Words lines;  // what was looked at
  std::vector<Section> sections;
  std::string verdict;
  Outcome outcome = Outcome::passed;
  Words notes;          // on the verdict
  std::string command;  // that repeats the gravest result
};

std::string terminal_document(const Document& document);
std::string markdown_document(const Document& document);
// `script` draws the charts from `data`, and hands them to page/document.js.
std::string html_document(const Document& document, Json data, std::string_view script);

}  // namespace sdpa
