// A Case as JSON, field by field from the declarations of the axes.
#include <nlohmann/json.hpp>

#include "bench/base/errors.h"
#include "bench/base/values.h"
#include "bench/problem/axes.h"

namespace sdpa {
namespace {

// Any other axis is written only where it is set, so that a stored case that lacks it is the same.
constexpr auto kAlwaysWritten = std::to_array<std::string_view>(
    {"dtype",        "batch",      "heads",        "kv_heads", "seq_q", "seq_kv",  "head_dim",
     "head_dim_v",   "causal",     "window",       "dropout",  "scale", "mask",    "mask_shape",
     "mask_density", "mask_dtype", "mask_pattern", "layout",   "pass",  "softcap", "sinks",
     "lengths",      "page_size",  "values",       "inputs",   "model"});

Json sizes_to_json(const std::string& text) {
  Json sizes = Json::array();
  for (const std::string& size : split(text, "x")) sizes.push_back(std::stoll(size));
  return sizes;
}

Json field_of(const Axis& axis, const Case& c) {
  if (axis.name == "scale") return scale_of(c);
  std::string text = axis.text(c);
  if (axis.type == Axis::Type::word) return text;
  if (!axis.words.empty() && text == axis.words.front()) return nullptr;
  switch (axis.type) {
    case Axis::Type::integer:
      return std::stoll(text);
    case Axis::Type::number:
      return parse_number(text);
    case Axis::Type::boolean:
      return parse_bool(text);
    case Axis::Type::list: {
      if (axis.name != "lengths") return sizes_to_json(text);
      Json pairs = Json::array();
      for (const std::string& pair : split(text, ",")) pairs.push_back(sizes_to_json(pair));
      return pairs;
    }
    case Axis::Type::word:
    case Axis::Type::text:
      break;
  }
  return text;
}

std::string field_text(const Json& field) {
  if (field.is_string()) return field;
  if (!field.is_array()) return field.dump();
  std::string text;
  for (const Json& item : field) {
    if (!text.empty()) text += item.is_array() ? ',' : 'x';
    text += item.is_array() ? std::to_string(item.at(0).get<std::int64_t>()) + "x" +
                                  std::to_string(item.at(1).get<std::int64_t>())
                            : std::to_string(item.get<std::int64_t>());
  }
  return text;
}

}  // namespace

Json case_to_json(const Case& c) {
  Json json = Json::object();
  for (const Axis& axis : axes()) {
    if (std::ranges::count(kAlwaysWritten, axis.name) == 0 && is_default(axis, c)) continue;
    json[std::string(axis.name)] = field_of(axis, c);
  }
  if (c.kv_dtype) json["kv_scale"] = kv_scale_name(c);
  if (!c.inputs.empty()) json["inputs_digest"] = c.inputs_digest;
  if (c.mask == MaskKind::mod) json["mask_digest"] = c.mask_mod.digest;
  return json;
}

Case case_from_json(const Json& json) {
  for (const auto& [key, field] : json.items()) {
    if (find_axis(key) || key == "inputs_digest" || key == "mask_digest" || field.is_null())
      continue;
    throw InputError("a case has the axis '" + key +
                     "', which this version lacks; use a later one");
  }
  Case c;
  for (const Axis& axis : axes()) {
    const auto field = json.find(std::string(axis.name));
    if (field != json.end() && !field->is_null()) axis.parse(c, field_text(*field));
  }
  c.inputs_digest = json.value("inputs_digest", "");
  c.mask_mod.digest = json.value("mask_digest", "");
  complete(c);
  return c;
}

}  // namespace sdpa
