// What the reports say in words of quantised caches.
#pragma once

#include <span>

#include "bench/analysis/cache_formats.h"

namespace sdpa {

// The least and the greatest, as in "0.80× to 1.20×". Empty without values.
std::string range_text(const std::vector<double>& values, std::string (*text)(double));
// Such as "flash in place of torch.auto".
std::string change_text(const std::string& backend, const std::string& replaced);

// Which formats are faster than the unquantised cache. Empty where none has a speed-up.
std::string formats_headline(const std::vector<FormatComparison>& comparisons);
// What goes under the table of one shape, or under the summary of several.
Words formats_notes(std::span<const FormatComparison> comparisons);
// What the columns mean, and how far the times and losses hold.
std::string formats_legend(const std::vector<FormatComparison>& comparisons);

}  // namespace sdpa
