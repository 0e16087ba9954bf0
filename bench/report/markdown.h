// Pieces of Markdown. Each escapes the text that it is given.
#pragma once

#include "bench/report/comment.h"
#include "bench/report/table.h"

namespace sdpa {

// On one line, and clipped if it is very long.
std::string inline_text(std::string_view text);
std::string markdown_code(std::string_view code, std::string_view language);
// The head, then a line per row, so that a caller can stop early.
Words markdown_table(Table table);
// `body` is Markdown already.
std::string markdown_fold(const std::string& title, const std::string& body, bool open);

// As many whole pieces as fit, and kCut where some do not.
std::string fit_into(const Words& pieces, std::size_t bytes);

}  // namespace sdpa
