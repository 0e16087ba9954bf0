#include "bench/report/junit.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "bench/report/html.h"

namespace sdpa {
namespace {

std::string xml_line(std::string_view text) { return escape_html(one_line(text)); }

std::string test_case_text(const TestCase& test) {
  static const std::map<TestCase::State, std::string_view> kElements{
      {TestCase::State::passed, "system-out"},
      {TestCase::State::skipped, "skipped"},
      {TestCase::State::error, "error"},
      {TestCase::State::failure, "failure"}};
  const std::string message = xml_line(test.message);
  return fmt::format("    <testcase classname=\"{0}\" name=\"{1}\"><{2}{3}>{4}</{2}></testcase>\n",
                     xml_line(test.group), xml_line(test.name), kElements.at(test.state),
                     test.state == TestCase::State::passed ? "" : " message=\"" + message + "\"",
                     test.details.empty() ? message : escape_html(test.details));
}

}  // namespace

std::string junit_text(const std::string& suite, Outcome outcome,
                       const std::vector<TestCase>& cases) {
  const auto count = [&](TestCase::State state) {
    return std::ranges::count(cases, state, &TestCase::state);
  };
  std::string body;
  for (const TestCase& test : cases) body += test_case_text(test);
  return fmt::format(R"(<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
  <testsuite name="{}" tests="{}" failures="{}" errors="{}" skipped="{}">
    <properties><property name="outcome" value="{}"/></properties>
{}  </testsuite>
</testsuites>
)",
                     xml_line("sdpa-bench " + suite), cases.size(), count(TestCase::State::failure),
                     count(TestCase::State::error), count(TestCase::State::skipped),
                     name_of(outcome), body);
}

}  // namespace sdpa
