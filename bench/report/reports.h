// The reports of a run, each a function of its results.
#pragma once

#include <filesystem>
#include <string>

#include "bench/results/run.h"

namespace sdpa {

// Writes results.json, results.csv, benchmark.json, report.md and report.html; trace.json where the
// run has a trace; and the files of write_gate where it has a threshold.
void write_reports(const Run& run, const std::filesystem::path& folder);

// For stdout, within 100 columns: the ranked comparison, followed by the paired gate where the run
// has one; and the support matrix of an untimed run.
std::string terminal_report(const Run& run);
std::string terminal_support(const Run& run);
// For `check`: totals per backend, what was covered, and the faults in groups.
std::string terminal_check(const Run& run);

}  // namespace sdpa
