#include "bench/config/foreign_names.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "bench/base/text.h"
#include "bench/base/values.h"

namespace sdpa {

std::string key_suggestion(std::string_view text, std::span<const std::string_view> known) {
  static const std::map<std::string, Words> kOwnKeys{
      {"window_size", {"window_left", "window_right"}},
      {"kv_cache_dtype", {"kv_dtype"}},
      {"cache_type_k", {"kv_dtype"}},
      {"cache_type_v", {"kv_dtype"}}};
  const bool is_flag = text.starts_with("--");
  std::string key = folded(text.substr(is_flag ? 2 : 0));
  std::ranges::replace(key, '-', '_');
  const auto found = kOwnKeys.find(key);
  if (found == kOwnKeys.end()) return suggestion(text, known);
  Words own = found->second;
  for (std::string& name : own) {
    if (is_flag) std::ranges::replace(name.insert(0, "--"), '_', '-');
  }
  if (std::ranges::count(known, own.front()) == 0) return suggestion(text, known);
  return fmt::format("; did you mean '{}'?", fmt::join(own, "' and '"));
}

std::string_view own_format_name(std::string_view text) {
  static const std::map<std::string_view, std::string_view> kOwnFormats{
      {"q8_0", "int8/block32"},
      {"q4_0", "int4/block32"},
      {"int8_per_token_head", "int8/token"},
      {"fp8_per_token_head", "fp8_e4m3/token"}};
  const auto found = kOwnFormats.find(text);
  return found == kOwnFormats.end() ? text : found->second;
}

}  // namespace sdpa
