#include "bench/report/html.h"

#include <fmt/ranges.h>

#include <boost/algorithm/string/replace.hpp>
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

std::string page_of(std::string_view title, const std::string& data_json,
                    std::initializer_list<std::string_view> scripts) {
  const std::string script = fmt::format("{}{}{}{}", embedded::page_dom(), embedded::page_charts(),
                                         embedded::page_document(), fmt::join(scripts, ""));
  // JSON has "<" only in strings, and without it nothing can end the script element.
  const std::string data = boost::replace_all_copy(data_json, "<", "\\u003c");
  return fmt::format(fmt::runtime(embedded::page_shell()),
                     fmt::arg("title", escape_html(one_line(title))),
                     fmt::arg("style", embedded::page_style()), fmt::arg("data", data),
                     fmt::arg("vega", embedded::vega()), fmt::arg("script", script));
}

}  // namespace sdpa
