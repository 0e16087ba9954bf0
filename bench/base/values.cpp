#include "bench/base/values.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/classification.hpp>
#include <boost/algorithm/string/split.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <charconv>
#include <cmath>
#include <numeric>

#include "bench/base/errors.h"

namespace sdpa {
namespace {

struct Unit {
  std::string_view suffix;
  double factor;
};

double parse_with_unit(std::string_view text, std::span<const Unit> units, std::string_view what) {
  std::string digits = folded(text);
  std::erase(digits, '_');
  if (digits.starts_with('+')) digits.erase(0, 1);
  double value = 0;
  const auto [rest, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  const std::string suffix = folded(rest);
  if (error == std::errc() && std::isfinite(value)) {
    if (suffix.empty()) return value;
    const auto unit = std::ranges::find(units, suffix, &Unit::suffix);
    if (unit != units.end()) return value * unit->factor;
  }
  throw InputError(fmt::format(
      "'{}' is not {}{}", text, what,
      suffix.starts_with(',') ? "; decimals take a point, and a list takes [brackets]" : ""));
}

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string folded(std::string_view text) {
  return boost::to_lower_copy(boost::trim_copy(std::string(text)));
}

std::vector<std::string> split(std::string_view text, std::string_view separators) {
  std::vector<std::string> parts;
  boost::split(parts, text, boost::is_any_of(separators));
  for (std::string& part : parts) boost::trim(part);
  return parts;
}

bool is_none(std::string_view text) {
  const std::string word = folded(text);
  return word == "none" || word == "null" || word == "~" || read_bool(word) == false;
}

std::optional<bool> read_bool(std::string_view text) {
  const std::string word = folded(text);
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "no" || word == "off") return false;
  return std::nullopt;
}

bool parse_bool(std::string_view text) {
  if (const auto value = read_bool(text)) return *value;
  if (text == "0" || text == "1") return text == "1";
  throw InputError(fmt::format("'{}' is not true or false", text));
}

double parse_number(std::string_view text) {
  return parse_with_unit(text, {}, "a finite number") + 0.0;  // the sum turns −0 into 0
}

std::int64_t parse_integer(std::string_view text, std::int64_t low, std::int64_t high) {
  constexpr std::array<Unit, 2> kUnits{{{"k", 1 << 10}, {"m", 1 << 20}}};
  const double value = parse_with_unit(text, kUnits, "a whole number");
  // "1.000" is one to some, and a thousand to others.
  const std::string word = folded(text);
  if (value != std::floor(value) || (word.size() > 4 && word[word.size() - 4] == '.' &&
                                     word.find_first_of("ekm") == std::string::npos)) {
    throw InputError(fmt::format("'{}' is not a whole number", text));
  }
  if (value < static_cast<double>(low) || value > static_cast<double>(high)) {
    throw InputError(fmt::format("{} is not between {} and {}", text, low, high));
  }
  return static_cast<std::int64_t>(value);
}

double parse_seconds(std::string_view text) {
  constexpr std::array<Unit, 6> kUnits{
      {{"ms", 1e-3}, {"s", 1}, {"sec", 1}, {"m", 60}, {"min", 60}, {"h", 3600}}};
  const double seconds = parse_with_unit(text, kUnits, "a time such as 500ms, 60s or 2min");
  if (!(seconds > 0 && seconds <= 1e7)) {
    throw InputError(fmt::format("'{}' is not a time above 0 and under 115 days", text));
  }
  return seconds;
}

std::size_t parse_word(std::string_view text, std::span<const std::string_view> words) {
  std::string word = folded(text);
  std::ranges::replace(word, '-', '_');
  const auto found = std::ranges::find(words, word);
  if (found != words.end()) return found - words.begin();
  throw InputError(fmt::format("'{}' is not one of {}", text, fmt::join(words, ", ")));
}

std::string suggestion(std::string_view text, std::span<const std::string_view> known) {
  const std::string word = folded(text.substr(0, 100));
  // A name inside the word, as in "num_heads" or "batch_size", is as near as one slip.
  const auto distance = [&](std::string_view name) {
    const double edits = edit_distance(word, name);
    const bool inside = name.size() > 2 && word.find(name) != std::string::npos;
    return inside ? std::min(edits, 1 + edits / 100) : edits;
  };
  const auto nearest = std::ranges::min_element(known, {}, distance);
  if (nearest != known.end() && distance(*nearest) <= std::max(2.0, word.size() / 2.0)) {
    return fmt::format("; did you mean '{}'?", *nearest);
  }
  return fmt::format("; there are {}", fmt::join(known, ", "));
}

}  // namespace sdpa
