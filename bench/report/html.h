// A page in one file that opens offline: the shell, the styles, Vega-Lite, and the helpers of
// page/dom.js, page/charts.js and page/document.js.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "bench/problem/axes.h"
#include "bench/report/table.h"

namespace sdpa {

std::string escape_html(std::string_view text);

// For plainTable in page/dom.js.
Json table_json(Table table);

// `scripts` run as one module after the helpers, with `data` parsed from `data_json`, and fill in
// the <main> element.
std::string page_of(std::string_view title, const std::string& data_json,
                    std::initializer_list<std::string_view> scripts);

}  // namespace sdpa
