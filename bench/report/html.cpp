#include "bench/report/html.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

namespace sdpa {
namespace embedded {
std::string_view page_shell();
std::string_view page_style();
std::string_view page_dom();
std::string_view page_charts();
std::string_view page_document();
std::string_view vega();
}  // namespace embedded

namespace {

// JSON has "<" only in strings, and without it nothing can end the script element.
std::string escape_script(std::string_view json) {
  std::string text;
  text.reserve(json.size());
  for (std::size_t at = 0; (at = json.find('<')) != std::string_view::npos;
       json.remove_prefix(at + 1)) {
    text.append(json.substr(0, at)).append("\\u003c");
  }
  return text.append(json);
}

}  // namespace

std::string escape_html(std::string_view text) {
  std::string result;
  for (const char c : plain(text)) {
    if (is_among(c, "&<>\"'")) {
      result += fmt::format("&#{};", static_cast<int>(c));
    } else {
      result += c;
    }
  }
  return result;
}

Json table_json(Table table) {
  add_remarks_column(table);
  Json json{{"columns", Json::array()}, {"rows", Json::array()}};
  for (const Column& column : table.columns) {
    json["columns"].push_back(
        {{"title", column.title}, {"numeric", column.numeric}, {"backend", column.is_backend}});
  }
  for (const Row& row : table.rows) json["rows"].push_back(row.cells);
  return json;
}

std::string page_of(std::string_view title, std::string_view data_json,
                    std::initializer_list<std::string_view> scripts) {
  const std::string script = fmt::format("{}{}{}{}", embedded::page_dom(), embedded::page_charts(),
                                         embedded::page_document(), fmt::join(scripts, ""));
  return fmt::format(
      fmt::runtime(embedded::page_shell()), fmt::arg("title", escape_html(one_line(title))),
      fmt::arg("style", embedded::page_style()), fmt::arg("data", escape_script(data_json)),
      fmt::arg("vega", embedded::vega()), fmt::arg("script", script));
}

}  // namespace sdpa
