#include "bench/config/schema.h"

#include <nlohmann/json.hpp>

#include "bench/config/backends.h"
#include "bench/config/keys.h"
#include "bench/config/measure_keys.h"
#include "bench/problem/axes.h"

namespace sdpa {
namespace {

// Values have many spellings, so the schema suggests words and leaves judging them to the program.
constexpr const char* kFrame = R"({
  "$schema": "http://json-schema.org/draft-07/schema#",
  "title": "sdpa-bench config",
  "type": "object", "additionalProperties": false, "required": ["sweeps"],
  "properties": {
    "name": {"description": "Names the run and its folder"},
    "label": {"description": "Tells this run from others in a report"},
    "device": {"description": "cpu, cuda or cuda:N; --device wins over it"},
    "baseline": {"description": "The backend that you run today; default: torch.auto"},
    "backends": {"description": "Default: the device's own, and torch.auto",
                 "items": {"$ref": "#/definitions/backend"}},
    "expect": {"description": "Known faults: shown, but they leave the exit status 0",
               "items": {"$ref": "#/definitions/expectation"}},
    "measure": {"type": "object", "additionalProperties": false},
    "defaults": {"$ref": "#/definitions/axes"},
    "sweeps": {"minItems": 1, "items": {"$ref": "#/definitions/sweep"}}
  },
  "definitions": {
    "backend": {"additionalProperties": false, "properties": {
      "name": {"description": "Its name in the results"},
      "use": {"description": "A known backend, ./library.so or ./script.py:function"},
      "options": {"type": "object", "description": "Passed to the backend; a list sweeps its values"},
      "python": {"description": "Its own interpreter"}}},
    "expectation": {"type": "object", "additionalProperties": false, "properties": {
      "backend": {"description": "A backend's name"},
      "filter": {"description": "A regular expression on the id"},
      "status": {"description": "Default: any fault"},
      "reason": {"description": "A note for readers of the config"}}},
    "axes": {"type": "object", "additionalProperties": false},
    "sweep": {"type": "object", "additionalProperties": false, "properties": {
      "name": {"description": "Names the sweep in the reports"},
      "cases": {"description": "These combinations, each laid over the sweep's keys",
                "minItems": 1, "items": {"$ref": "#/definitions/axes"}},
      "exclude": {"description": "Combinations to leave out",
                  "minItems": 1, "items": {"$ref": "#/definitions/axes"}},
      "random": {"description": "Small random cases, in which the sweep's keys stay as written",
                 "type": "object", "additionalProperties": false, "required": ["count"],
                 "properties": {"count": {}, "seed": {}, "variants": {
                   "description": "Also draw window sides, chunks, a prefix, top-k and ALiBi"}}}}}
  }
})";

template <class Words>
Json describe(std::string_view help, const Words& words) {
  Json entry{{"description", help}};
  if (!words.empty()) entry["examples"] = std::vector<std::string>(words.begin(), words.end());
  return entry;
}

}  // namespace

std::string config_schema() {
  Json schema = Json::parse(kFrame);
  Json& definitions = schema["definitions"];
  for (const MeasureKey& key : measure_keys()) {
    schema["properties"]["measure"]["properties"][std::string(key.name)] =
        describe(key.help, key.words);
  }
  Json& keys = definitions["axes"]["properties"];
  for (const SweepKey& key : sweep_keys()) keys[std::string(key.name)]["description"] = key.help;
  for (const Axis& axis : axes()) keys[std::string(axis.name)] = describe(axis.help, axis.words);
  keys["model"] = describe(find_axis("model")->help, preset_names());
  for (const std::string_view key : case_keys()) {
    definitions["sweep"]["properties"][std::string(key)]["$ref"] =
        "#/definitions/axes/properties/" + std::string(key);
  }
  definitions["backend"].update(describe("A name, NAME=USE, or the long form", known_backends()));
  definitions["expectation"]["properties"]["status"] =
      describe("Default: any fault", names_in(kStatusNames));
  return schema.dump(2) + "\n";
}

}  // namespace sdpa
