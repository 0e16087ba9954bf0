// Values as people write them in configs and flags. Each parser throws InputError.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace sdpa {

// Without surrounding space, and in lower case.
std::string folded(std::string_view text);

// The trimmed parts between any of the separators.
std::vector<std::string> split(std::string_view text, std::string_view separators);

// "none", "null", "~", "off", "no" or "false".
bool is_none(std::string_view text);

// "true", "yes", "on" and their opposites.
std::optional<bool> read_bool(std::string_view text);
bool parse_bool(std::string_view text);

// A finite decimal number, such as "0.1", "1e-1" or "2_048".
double parse_number(std::string_view text);

// A whole number within [low, high]; a "k" multiplies it by 1024 and an "m" by 1024².
std::int64_t parse_integer(std::string_view text, std::int64_t low, std::int64_t high);

// A positive time such as "500ms", "60s", "2min" or "1h". A bare number is seconds.
double parse_seconds(std::string_view text);

// The index of the word, in any letter case and with "-" for "_".
std::size_t parse_word(std::string_view text, std::span<const std::string_view> words);

// "; did you mean 'x'?" for the nearest of `known`, or a list of them where none is near.
std::string suggestion(std::string_view text, std::span<const std::string_view> known);

}  // namespace sdpa
