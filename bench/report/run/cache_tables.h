// The tables and the JSON of quantised caches, which all formats of report share.
#pragma once

#include "bench/analysis/cache_formats.h"
#include "bench/problem/axes.h"
#include "bench/report/run/cache_sentences.h"
#include "bench/report/table.h"

namespace sdpa {

inline constexpr const char* kCachesTitle = "Quantised caches";
inline constexpr const char* kOwnSpeedupsTitle = "Each backend's speed-up over its own time";

std::string title_of(const FormatComparison& comparison);

// Each format with its best time.
Table formats_table(const FormatComparison& comparison);
// Formats by backends. Has no rows where it would only repeat that table.
Table own_speedups_table(const Analysis& analysis, const FormatComparison& comparison);
// Each format over all shapes. Has no rows where there is one shape.
Table format_summary_table(const std::vector<FormatComparison>& comparisons);
// The summary, or the table of the only shape. There must be one.
Table leading_formats_table(const std::vector<FormatComparison>& comparisons);

// As docs/results.md describes it.
Json formats_json(const std::vector<FormatComparison>& comparisons);

}  // namespace sdpa
