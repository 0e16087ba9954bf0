// benchmark.json, for tools that read Google Benchmark's format. A round is a repetition.
#include <benchmark/benchmark.h>

#include <nlohmann/json.hpp>
#include <sstream>

#include "bench/report/run/formats.h"
#include "bench/results/conditions.h"
#include "bench/results/format.h"

namespace sdpa {
namespace {

using Record = benchmark::BenchmarkReporter::Run;

// A round takes 400 bytes. A run with more than these has only its medians written.
constexpr std::size_t kMostRounds = 50'000;

std::vector<Record> records_of(const Result& result, std::int64_t family, bool with_rounds) {
  const Timing& time = *result.time;
  Record record;
  record.run_name.function_name = one_line(result.backend + "/" + result.id);
  record.run_name.time_type = "manual_time";
  record.family_index = family;
  record.per_family_instance_index = 0;
  record.repetitions = std::ssize(time.rounds_us);
  record.repetition_index = 0;
  record.time_unit = benchmark::kMicrosecond;
  record.cpu_accumulated_time = time.host_us / 1e6;

  std::vector<Record> records;
  for (; with_rounds && record.repetition_index < record.repetitions; ++record.repetition_index) {
    record.real_accumulated_time = time.rounds_us[record.repetition_index] / 1e6;
    records.push_back(record);
  }
  record.run_type = Record::RT_Aggregate;
  record.aggregate_name = "median";
  record.real_accumulated_time = time.median_us / 1e6;
  record.counters = {{"flops_per_second", result.useful_flops / record.real_accumulated_time},
                     {"bytes_per_second", result.bytes / record.real_accumulated_time}};
  records.push_back(record);
  return records;
}

// The reporter describes the machine that writes the file, so the run's own facts are added, and
// its host takes the place of that one. They stay for the life of the process, which writes one
// such file.
std::string context_of(const Run& run, benchmark::JSONReporter& reporter) {
  Facts facts{{"sdpa_started", one_line(run.started)}, {"sdpa_label", one_line(run.label)}};
  for (const auto& [key, value] : run.environment) facts["sdpa_" + one_line(key)] = one_line(value);
  for (const auto& [key, value] : facts) benchmark::AddCustomContext(key, value);
  std::ostringstream stream;
  reporter.SetOutputStream(&stream);
  reporter.ReportContext({});
  std::string text = std::move(stream).str();
  const std::size_t line = text.find("\"host_name\"");
  return text.replace(line, text.find('\n', line) - line,
                      "\"host_name\": " + to_text(fact_of(run.environment, "host")) + ",");
}

}  // namespace

std::string benchmark_report(const Run& run) {
  std::size_t rounds = 0;
  for (const Result& result : run.results) {
    if (has_time(result)) rounds += result.time->rounds_us.size();
  }
  std::ostringstream text;
  benchmark::JSONReporter reporter;
  text << context_of(run, reporter);
  reporter.SetOutputStream(&text);
  std::int64_t family = 0;
  for (const Result& result : run.results) {
    if (has_time(result)) reporter.ReportRuns(records_of(result, family++, rounds <= kMostRounds));
  }
  reporter.Finalize();
  return std::move(text).str();
}

}  // namespace sdpa
