#include "bench/report/reports.h"

#include "bench/gate/conclusion.h"
#include "bench/report/comparison/formats.h"
#include "bench/report/run/formats.h"

namespace sdpa {

Words report_files(bool has_gate, bool has_trace, bool has_junit) {
  Words names{"results.json", "results.csv", "benchmark.json", "report.md", "report.html"};
  if (has_gate) std::ranges::copy(comparison_files(), std::back_inserter(names));
  if (has_trace) names.emplace_back("trace.json");
  if (has_junit) names.emplace_back("junit.xml");
  return names;
}

void write_reports(const Run& run, ReportFolder& folder, bool allow_inconclusive, bool has_junit) {
  // An earlier one must not outlive its results, nor speak for reports that could not be written.
  folder.remove("junit.xml");
  const Analysis analysis(run, gate_finding);
  folder.write("results.csv", csv_report(analysis));
  folder.write("benchmark.json", benchmark_report(run));
  folder.write("report.md", markdown_report(analysis));
  folder.write("report.html", html_report(analysis));
  if (run.threshold) write_comparison(compare_paired(run), folder, allow_inconclusive);
  if (!run.trace.empty()) folder.write("trace.json", trace_report(run));
  if (has_junit) folder.write("junit.xml", junit_report(run));
}

void remove_reports(const std::filesystem::path& folder) {
  const ReportFolder reports(folder);
  for (const std::string& name : report_files(true, true, true)) {
    if (name != "results.json") reports.remove(name);
  }
}

}  // namespace sdpa
