// compare.json, and compare.html, which draws the same data.

#include <nlohmann/json.hpp>

#include "bench/base/numbers.h"
#include "bench/gate/conclusion.h"
#include "bench/report/comparison/formats.h"
#include "bench/results/format.h"

namespace sdpa {
namespace embedded {
std::string_view compare_main();
}  // namespace embedded

namespace {

Json side_json(const Result* result) {
  if (!result) return nullptr;
  return {{"backend", result->backend},
          {"status", name_of(result->status)},
          {"median_us", result->time ? Json(result->time->median_us) : Json()}};
}

Json change_json(const Change& change) {
  Json json{{"id", change.any().id},
            {"backend", change.any().backend},
            {"verdict", name_of(change.verdict)},
            {"fails", fails(change.verdict)},
            {"remark", change.remark},
            {"before", side_json(change.before)},
            {"after", side_json(change.after)}};
  const std::optional<TimeRatio>& ratio = change.ratio;
  json["ratio"] = ratio ? Json(ratio->value) : Json();
  json["interval"] = ratio ? Json(ratio->interval) : Json();
  json["detectable"] = ratio ? Json(ratio->detectable) : Json();
  json["could_hide"] = ratio ? Json(ratio->could_hide) : Json();
  json["machine"] = ratio && ratio->machine ? Json(*ratio->machine) : Json();
  if (!ratio) return json;
  json["before"]["median_us"] = ratio->medians_us[0];
  json["after"]["median_us"] = ratio->medians_us[1];
  return json;
}

Json comparison_data(const Comparison& comparison) {
  Json changes = Json::array();
  for (const Change& change : comparison.changes) changes.push_back(change_json(change));
  return {{"format_version", kFormatVersion},
          {"outcome", name_of(comparison.outcome())},
          {"passed", comparison.outcome() == Outcome::passed},
          {"paired", comparison.is_paired()},
          {"threshold", comparison.threshold},
          {"failures", comparison.failures},
          {"doubts", comparison.doubts},
          {"ungated", comparison.is_paired() ? ungated_backends(*comparison.after) : Words()},
          {"advice", gate_advice(comparison)},
          {"unlike", comparison.unlike},
          {"environment", comparison.environment},
          {"changes", std::move(changes)}};
}

}  // namespace

void to_json(Json& json, const Difference& difference) {
  json = {{"what", difference.what}, {"before", difference.before}, {"after", difference.after}};
}

std::string comparison_json(const Comparison& comparison) {
  return to_text(comparison_data(comparison), 1) + "\n";
}

std::string comparison_html(const Comparison& comparison) {
  Json data = comparison_data(comparison);
  for (std::size_t i = 0; i < comparison.changes.size(); ++i) {
    if (const auto& ratio = comparison.changes[i].ratio) {
      data["changes"][i]["text"] = {{"time", change_text(ratio->value)},
                                    {"interval", interval_text(*ratio)}};
    }
  }
  return html_document(comparison_document(comparison), std::move(data), embedded::compare_main());
}

}  // namespace sdpa
