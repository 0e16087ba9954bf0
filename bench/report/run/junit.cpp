// junit.xml: a JUnit test case for each result, and for each failure of the run as a whole.
#include "bench/report/junit.h"

#include <fmt/core.h>

#include "bench/gate/conclusion.h"
#include "bench/report/repro.h"
#include "bench/report/run/formats.h"
#include "bench/results/merge.h"

namespace sdpa {
namespace {

TestCase test_case_of(const Run& run, const Result& result) {
  TestCase test{.group = result.backend, .name = result.id, .message = name_of(result.status)};
  if (!result.reason.empty()) test.message += ": " + result.reason;
  if (!is_failure(run, result)) {
    test.state = result.status == Status::ok ? TestCase::State::passed : TestCase::State::skipped;
    if (result.expected) test.message.insert(0, "expected to be ");
  }
  if (const BackendInfo* backend = find_backend(run, result.backend);
      backend && is_fault(result.status)) {
    test.details = fmt::format("{}\n\n{}", test.message,
                               join(repro_command(run, *backend, result.problem, false), " "));
  }
  test.message = test.message.substr(0, test.message.find('\n'));
  return test;
}

// `suffix` tells runs apart that are set side by side.
void add_test_cases(const Run& run, const std::string& suffix, std::vector<TestCase>& cases) {
  Words failures = shortfalls_of(run);
  if (run.threshold && outcome_of(run) == Outcome::failed)
    failures.push_back("regression gate " + verdict_text(compare_paired(run)));
  Words thin;
  for (const Coverage& coverage : run.coverage) {
    if (!coverage.thin.empty()) thin.push_back(coverage.backend + ": " + coverage.thin);
  }
  for (const std::string& text : failures) {
    cases.push_back({"run" + suffix, text, TestCase::State::failure, text,
                     thin.empty() ? "" : text + "\n\nCoverage of " + join(thin, "\nCoverage of ")});
  }
  for (const Result& result : run.results)
    cases.emplace_back(test_case_of(run, result)).group += suffix;
}

}  // namespace

std::string junit_report(const Run& run) {
  std::vector<TestCase> cases;
  Outcome outcome = Outcome::passed;
  for (const Run& whole : run.parts.empty() ? std::vector{run} : parts_of(run)) {
    add_test_cases(whole, run.parts.empty() ? "" : "@" + whole.label, cases);
    outcome = worse_of(outcome, outcome_of(whole));
  }
  return junit_text("verification: " + run.name, outcome, cases);
}

}  // namespace sdpa
