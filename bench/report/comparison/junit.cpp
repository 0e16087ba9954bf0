// compare.xml: a JUnit test case for each result, and for each fault of the gate as a whole.
#include <fmt/core.h>

#include "bench/report/comparison/formats.h"
#include "bench/report/html.h"

namespace sdpa {

std::string comparison_junit(const Comparison& comparison, bool allow_inconclusive) {
  const auto xml = [](std::string_view text) { return escape_html(one_line(text)); };
  const std::map<Outcome, std::string_view> elements{
      {Outcome::passed, "system-out"},
      {Outcome::inconclusive, allow_inconclusive ? "skipped" : "error"},
      {Outcome::failed, "failure"}};
  Words cases;
  std::map<std::string_view, std::size_t> counts;
  const auto add = [&](std::string_view group, std::string_view name, std::string_view element,
                       std::string_view message) {
    const std::string text = xml(message);
    const bool has_passed = element == elements.at(Outcome::passed);
    cases.push_back(fmt::format(
        "    <testcase classname=\"{0}\" name=\"{1}\"><{2}{3}>{4}</{2}></testcase>\n", xml(group),
        xml(name), element, has_passed ? "" : " message=\"" + text + "\"", text));
    ++counts[element];
  };
  for (const std::string& text : comparison.failures)
    add("gate", text, elements.at(Outcome::failed), text);
  for (const std::string& text : comparison.doubts)
    add("gate", text, elements.at(Outcome::inconclusive), text);
  for (const Change& change : comparison.changes) {
    add(change.any().backend, change.any().id,
        change.verdict == Verdict::untimed ? "skipped" : elements.at(outcome_of(change.verdict)),
        change_sentence(change));
  }
  return fmt::format(R"(<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
  <testsuite name="{}" tests="{}" failures="{}" errors="{}" skipped="{}">
    <properties><property name="outcome" value="{}"/></properties>
{}  </testsuite>
</testsuites>
)",
                     xml("sdpa-bench " + comparison.after->name), cases.size(), counts["failure"],
                     counts["error"], counts["skipped"], name_of(comparison.outcome()),
                     join(cases, ""));
}

}  // namespace sdpa
