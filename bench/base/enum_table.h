// Tables with a row for each value of an enum. A row holds its `value` and its `name`, so nothing
// depends on the order of either the enum or the table.
#pragma once

#include <algorithm>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "bench/base/values.h"

namespace sdpa {

template <class Enum>
struct Named {
  Enum value;
  std::string_view name;
};

template <class Enum>
constexpr const auto& row_for(Enum value, const auto& table) {
  for (const auto& row : table) {
    if (row.value == value) return row;
  }
  throw std::logic_error("an enum has a value that its table lacks");
}

std::vector<std::string_view> names_in(const auto& table) {
  std::vector<std::string_view> names(std::size(table));
  std::ranges::transform(table, names.begin(), [](const auto& row) { return row.name; });
  return names;
}

// In any letter case. Throws InputError, which lists the names.
auto parse_name(std::string_view text, const auto& table) {
  return table[parse_word(text, names_in(table))].value;
}

}  // namespace sdpa
