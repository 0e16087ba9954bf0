// The reports of a comparison, between two runs or within a paired one.
#pragma once

#include <string>

#include "bench/report/document.h"
#include "bench/report/folder.h"
#include "bench/results/comparison.h"

namespace sdpa {

Document gate_document(const Comparison& comparison);
std::string gate_json(const Comparison& comparison);
// What is inconclusive is an error, or skipped where that is allowed.
std::string gate_junit(const Comparison& comparison, bool allow_inconclusive);
std::string gate_html(const Comparison& comparison);

// For an inconclusive gate: what it could have missed, and what would help.
Words gate_advice(const Comparison& comparison);

Words gate_files();
void write_gate(const Comparison& comparison, ReportFolder& folder, bool allow_inconclusive);

void to_json(Json& json, const Difference& difference);

// Such as "flash on <id> is slower: +12.0% (+9.1% to +15.2%)".
std::string change_sentence(const Change& change);
// Such as "cache (cold, then warm)".
std::string differences_text(const std::vector<Difference>& differences);

}  // namespace sdpa
