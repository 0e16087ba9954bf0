// A comparison for programs: JSON, JUnit, and the data of its page.
#include <fmt/core.h>

#include <map>
#include <nlohmann/json.hpp>

#include "bench/report/gate.h"
#include "bench/report/page.h"
#include "bench/results/fields.h"
#include "bench/results/format.h"

namespace sdpa {
namespace embedded {
std::string_view page_document();
std::string_view compare_main();
}  // namespace embedded

namespace {

Json side_json(const Result* result) {
  if (!result) return nullptr;
  Json json;
  json["backend"] = result->backend;
  json["status"] = name_of(result->status);
  json["median_us"] = result->time ? Json(result->time->median_us) : Json();
  return json;
}

Json change_json(const Change& change) {
  Json json;
  json["id"] = change.any().id;
  json["backend"] = change.any().backend;
  json["verdict"] = name_of(change.verdict);
  json["fails"] = fails(change.verdict);
  json["remark"] = change.remark;
  json["before"] = side_json(change.before);
  json["after"] = side_json(change.after);
  for (const char* key : {"ratio", "interval", "detectable", "could_hide", "machine"})
    json[key] = nullptr;
  if (!change.shift) return json;
  json["before"]["median_us"] = change.shift->medians_us[0];
  json["after"]["median_us"] = change.shift->medians_us[1];
  const Writer write{json};
  write("ratio", change.shift->ratio);
  write("interval", change.shift->interval);
  write("detectable", change.shift->detectable);
  write("could_hide", change.shift->could_hide);
  write("machine", change.shift->machine);
  return json;
}

Json comparison_json(const Comparison& comparison) {
  Json json;
  json["format_version"] = kFormatVersion;
  json["outcome"] = name_of(comparison.outcome());
  json["passed"] = comparison.outcome() == Outcome::passed;
  json["paired"] = comparison.is_paired();
  json["threshold"] = comparison.threshold;
  json["failures"] = comparison.failures;
  json["doubts"] = comparison.doubts;
  json["ungated"] = comparison.is_paired() ? ungated_backends(*comparison.after) : Words();
  json["advice"] = gate_advice(comparison);
  json["unlike"] = comparison.unlike;
  json["environment"] = comparison.environment;
  Json& changes = json["changes"] = Json::array();
  for (const Change& change : comparison.changes) changes.push_back(change_json(change));
  return json;
}

std::string xml_text(std::string_view text) { return escape_html(one_line(text)); }

// `outcome` is "failure", "error", "skipped" or "system-out".
std::string test_case(std::string_view group, std::string_view name, std::string_view outcome,
                      std::string_view message) {
  const std::string text = xml_text(message);
  return fmt::format("    <testcase classname=\"{0}\" name=\"{1}\"><{2}{3}>{4}</{2}></testcase>\n",
                     xml_text(group), xml_text(name), outcome,
                     outcome == "system-out" ? "" : " message=\"" + text + "\"", text);
}

}  // namespace

void to_json(Json& json, const Difference& difference) {
  json["what"] = difference.what;
  json["before"] = difference.before;
  json["after"] = difference.after;
}

std::string gate_json(const Comparison& comparison) {
  return to_text(comparison_json(comparison), 1) + "\n";
}

std::string gate_junit(const Comparison& comparison, bool allow_inconclusive) {
  std::string cases;
  std::map<std::string_view, std::size_t> counts;
  std::size_t total = 0;
  const auto add = [&](std::string_view group, std::string_view name, std::string_view element,
                       std::string_view message) {
    cases += test_case(group, name, element, message);
    ++counts[element];
    ++total;
  };
  const std::map<Outcome, std::string_view> elements{
      {Outcome::passed, "system-out"},
      {Outcome::inconclusive, allow_inconclusive ? "skipped" : "error"},
      {Outcome::failed, "failure"}};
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
                     xml_text("sdpa-bench " + comparison.after->name), total, counts["failure"],
                     counts["error"], counts["skipped"], name_of(comparison.outcome()), cases);
}

std::string gate_html(const Comparison& comparison) {
  const Document document = gate_document(comparison);
  Json json = comparison_json(comparison);
  json["document"] = document_json(document);
  return page_of(document.title, to_text(json),
                 {embedded::page_document(), embedded::compare_main()});
}

}  // namespace sdpa
