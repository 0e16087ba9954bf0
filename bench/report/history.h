// The reports of a history.
#pragma once

#include <string>

#include "bench/gate/history.h"
#include "bench/report/document.h"
#include "bench/report/folder.h"

namespace sdpa {

Document history_document(const History& history);
std::string history_json(const History& history);

// Writes history.json, history.md and history.html.
void write_history(const History& history, ReportFolder folder);

}  // namespace sdpa
