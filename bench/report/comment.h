// Pieces of Markdown that is short enough to be a comment on GitHub.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "bench/base/text.h"

namespace sdpa {

// GitHub takes 65,536 characters. The rest is for what a workflow puts around the report.
inline constexpr std::size_t kCommentBytes = 60'000;
inline constexpr std::string_view kCut = "\n_Cut to fit a comment. The HTML page has the rest._\n";

// Escaped, on one line, and clipped if it is very long.
std::string inline_text(std::string_view text);

// As many whole pieces as fit, and kCut where some do not.
std::string within(const Words& pieces, std::size_t bytes);

std::string markdown_fold(const std::string& title, const std::string& body, bool open);

}  // namespace sdpa
