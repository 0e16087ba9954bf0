#include "bench/base/text.h"

#include <fmt/ranges.h>
#include <utf8proc.h>

#include <algorithm>

namespace sdpa {
namespace {

struct Character {
  std::string_view bytes;
  std::int32_t code;  // negative for a byte that is not UTF-8
};

Character take_character(std::string_view& text) {
  std::int32_t code = -1;
  const auto size = utf8proc_iterate(reinterpret_cast<const std::uint8_t*>(text.data()),
                                     static_cast<utf8proc_ssize_t>(text.size()), &code);
  const Character first{text.substr(0, size > 0 ? size : 1), size > 0 ? code : -1};
  text.remove_prefix(first.bytes.size());
  return first;
}

bool is_printable(std::int32_t code) {
  const bool control = code < 0x20 || (code >= 0x7f && code < 0xa0);
  const bool reorders = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  const bool breaks_xml = code == 0xfffe || code == 0xffff;
  return !control && !reorders && !breaks_xml;
}

std::size_t columns_of(Character c) { return c.code < 0x80 ? 1 : utf8proc_charwidth(c.code); }

// The bytes of the longest start of `text` that fits.
std::size_t fitting(std::string_view text, std::size_t width) {
  std::size_t bytes = 0;
  for (std::size_t used = 0; !text.empty();) {
    const Character c = take_character(text);
    used += columns_of(c);
    if (used > width) break;
    bytes += c.bytes.size();
  }
  return bytes;
}

}  // namespace

bool is_alphanumeric(char c) {
  return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

bool is_among(char c, std::string_view set) { return set.find(c) != std::string_view::npos; }

std::string join(const Words& words, std::string_view separator) {
  return fmt::format("{}", fmt::join(words, separator));
}

std::string listing(const Words& words, std::size_t most) {
  if (words.size() < 2) return join(words, "");
  const bool cut = words.size() > most;
  const Words first(words.begin(), words.begin() + (cut ? most : words.size() - 1));
  return join(first, ", ") + " and " +
         (cut ? fmt::format("{} more", words.size() - most) : words.back());
}

std::string quantity(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string plain(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  while (!text.empty()) {
    const Character c = take_character(text);
    if (c.code == '\r' && text.starts_with('\n')) continue;
    if (c.code == '\n' || c.code == '\r') {
      result += '\n';
    } else if (c.code == '\t') {
      result += ' ';
    } else {
      result += is_printable(c.code) ? c.bytes : "\uFFFD";
    }
  }
  return result;
}

std::string one_line(std::string_view text) {
  std::string line = plain(text);
  std::ranges::replace(line, '\n', ' ');
  return line;
}

std::size_t width_of(std::string_view text) {
  std::size_t width = 0;
  while (!text.empty()) width += columns_of(take_character(text));
  return width;
}

std::string clip(std::string_view text, std::size_t width) {
  if (width_of(text) <= width) return std::string(text);
  return std::string(text.substr(0, fitting(text, width - 1))) + "…";
}

Words wrap(std::string_view text, std::size_t width) {
  const std::string whole = plain(text);
  Words lines;
  for (std::string_view rest = whole; !rest.empty();) {
    const std::string_view paragraph = rest.substr(0, rest.find('\n'));
    std::size_t end = fitting(paragraph, std::max<std::size_t>(width, 2));
    if (end < paragraph.size()) {
      const std::size_t space = paragraph.rfind(' ', end);
      if (space != std::string_view::npos && space > 0) end = space;
    }
    lines.emplace_back(paragraph.substr(0, end));
    rest.remove_prefix(end);
    if (rest.starts_with(' ') || rest.starts_with('\n')) rest.remove_prefix(1);
  }
  return lines;
}

std::string escape_shell(std::string_view word) {
  const auto is_safe = [](char c) { return is_alphanumeric(c) || is_among(c, "_-+.,/:=@%"); };
  if (!word.empty() && word[0] != '=' && std::ranges::all_of(word, is_safe)) {
    return std::string(word);
  }
  const bool printable = one_line(word) == word;
  std::string quoted = printable ? "'" : "$'";
  while (!word.empty()) {
    const Character c = take_character(word);
    if (printable) {
      quoted += c.code == '\'' ? "'\\''" : c.bytes;
    } else if (is_printable(c.code) && c.code != '\'' && c.code != '\\') {
      quoted += c.bytes;
    } else {
      for (const unsigned char byte : c.bytes) quoted += fmt::format("\\x{:02x}", unsigned{byte});
    }
  }
  return quoted + "'";
}

}  // namespace sdpa
