// The reports of a comparison, between two runs or within a paired one.
#pragma once

#include <string>

#include "bench/gate/comparison.h"
#include "bench/report/document.h"
#include "bench/report/folder.h"

namespace sdpa {

Document comparison_document(const Comparison& comparison);
std::string comparison_json(const Comparison& comparison);
// What is inconclusive is an error, or skipped where that is allowed.
std::string comparison_junit(const Comparison& comparison, bool allow_inconclusive);
std::string comparison_html(const Comparison& comparison);

Words comparison_files();
void write_comparison(const Comparison& comparison, ReportFolder& folder, bool allow_inconclusive);

void to_json(Json& json, const Difference& difference);

// Such as "+9.1% to +15.2%".
std::string interval_text(const TimeRatio& ratio);
// Such as "flash on <id> is slower: +12.0% (+9.1% to +15.2%)".
std::string change_sentence(const Change& change);
// Such as "cache (cold, then warm)".
std::string differences_text(const std::vector<Difference>& differences);

}  // namespace sdpa
