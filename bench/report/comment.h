// The size limit of Markdown reports, which are posted as comments on GitHub.
#pragma once

#include <cstddef>
#include <string_view>

namespace sdpa {

// GitHub takes 65,536 characters. The rest is for what a workflow puts around the report.
inline constexpr std::size_t kCommentBytes = 60'000;
inline constexpr std::string_view kCut = "\n_Cut to fit a comment. The HTML page has the rest._\n";

}  // namespace sdpa
