// The reports of a run, each a function of its results.
#pragma once

#include <string>

#include "bench/report/folder.h"
#include "bench/results/run.h"

namespace sdpa {

// results.json, and those that follow from it. JUnit is for a run that only verifies.
Words report_files(bool has_gate, bool has_trace, bool has_junit);
// All but results.json, which is written before them.
void write_reports(const Run& run, ReportFolder& folder, bool allow_inconclusive, bool has_junit);

// All but results.json, and any that is the user's.
void remove_reports(const std::filesystem::path& folder);

// For stdout, within 100 columns: the verdict or the paired gate, after the tables if those are
// asked for or all fits one screen; and the support matrix of an untimed run.
std::string terminal_report(const Run& run, const std::string& folder, bool with_tables);
std::string terminal_support(const Run& run);
// For `check`: totals per backend, what was covered, and the faults in groups.
std::string terminal_check(const Run& run);

// What `verdict --json` prints. `screen` is what the terminal would show.
std::string verdict_json(const Run& run, const std::string& folder, const std::string& screen);

}  // namespace sdpa
