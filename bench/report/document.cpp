#include "bench/report/document.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "bench/report/html.h"
#include "bench/report/markdown.h"
#include "bench/results/format.h"

namespace sdpa {
namespace {

constexpr std::size_t kMostMinorRows = 20;

std::string terminal_section(Section section) {
  std::vector<Row>& rows = section.table.rows;
  std::string rest;
  if (section.is_minor && rows.size() > kMostMinorRows) {
    rest = fmt::format("  and {} more\n", rows.size() - kMostMinorRows);
    rows.resize(kMostMinorRows);
  }
  return "\n" + terminal_sentence(section.title) + terminal_table(std::move(section.table)) + rest;
}

}  // namespace

std::string terminal_document(const Document& document) {
  std::string text = terminal_sentence(document.title);
  for (const std::string& line : document.lines) text += terminal_sentence(line);
  // The gravest comes last, where the eye is when the command ends.
  for (auto section = document.sections.rbegin(); section != document.sections.rend(); ++section) {
    if (!section->table.rows.empty()) text += terminal_section(*section);
  }
  if (!document.command.empty()) text += "\nTo repeat the first:\n  " + document.command + "\n";
  text += "\n";
  for (const std::string& note : document.notes) text += terminal_sentence(note);
  return text + terminal_sentence(document.verdict);
}

std::string markdown_document(const Document& document) {
  Words head{
      fmt::format("## {}\n\n**{}**\n", inline_text(document.title), inline_text(document.verdict))};
  for (const Words* lines : {&document.notes, &document.lines}) {
    for (const std::string& line : *lines) head.push_back("\n" + inline_text(line) + "\n");
  }
  if (!document.command.empty()) head.push_back("\n" + markdown_code(document.command, "sh"));
  std::string text = fit_into(head, kCommentBytes / 4);
  for (const Section& section : document.sections) {
    if (section.table.rows.empty()) continue;
    const std::size_t share = (kCommentBytes - text.size()) / 2;
    text += markdown_fold(section.title, fit_into(markdown_table(section.table), share),
                          !section.is_minor);
  }
  return text;
}

std::string html_document(const Document& document, Json data, std::string_view script) {
  Json& json =
      data["document"] = {{"title", document.title},     {"lines", document.lines},
                          {"verdict", document.verdict}, {"outcome", name_of(document.outcome)},
                          {"notes", document.notes},     {"command", document.command},
                          {"sections", Json::array()}};
  for (const Section& section : document.sections) {
    if (section.table.rows.empty()) continue;
    json["sections"].emplace_back(table_json(section.table))["title"] = section.title;
  }
  return page_of(document.title, to_text(data), {script});
}

}  // namespace sdpa
