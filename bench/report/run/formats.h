// The text of each file that write_reports writes.
#pragma once

#include <string>

#include "bench/analysis/analysis.h"

namespace sdpa {

std::string csv_report(const Analysis& analysis);
std::string markdown_report(const Analysis& analysis);
std::string html_report(const Analysis& analysis);
std::string benchmark_report(const Run& run);
std::string junit_report(const Run& run);
std::string trace_report(const Run& run);

}  // namespace sdpa
