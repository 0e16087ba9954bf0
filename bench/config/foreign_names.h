// What other libraries and engines call our keys and formats.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace sdpa {

// As `suggestion`, for a key or a flag.
std::string key_suggestion(std::string_view text, std::span<const std::string_view> known);

// Such as "int8/block32" for ggml's "q8_0". Any other text stays.
std::string_view own_format_name(std::string_view text);

}  // namespace sdpa
