// Text for people: lists, safe characters, and widths in a terminal.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace sdpa {

using Words = std::vector<std::string>;

bool is_alphanumeric(char c);  // in ASCII, whatever the locale
bool is_among(char c, std::string_view set);

std::string join(const Words& words, std::string_view separator);
// "a", "a and b", "a, b and c"; past `most` words, "a, b and 5 more".
std::string listing(const Words& words, std::size_t most = SIZE_MAX);
// "1 case", "2 cases".
std::string quantity(std::size_t count, std::string_view noun);

// Valid UTF-8, with U+FFFD for control characters and for those that reorder text.
// `plain` keeps line ends, and `one_line` makes spaces of them.
std::string plain(std::string_view text);
std::string one_line(std::string_view text);

// These three measure in a terminal's columns, and `wrap` also makes its text plain.
std::size_t width_of(std::string_view text);
std::string clip(std::string_view text, std::size_t width);
Words wrap(std::string_view text, std::size_t width);

std::string escape_shell(std::string_view word);  // one line, which bash reads back exactly

}  // namespace sdpa
