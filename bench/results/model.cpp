#include "bench/results/model.h"

#include <fmt/format.h>

#include "bench/base/errors.h"
#include "bench/base/values.h"
#include "bench/results/fields.h"

namespace sdpa {
namespace {

void set_layer_field(Layer& layer, const std::string& key, const Json& field) {
  const auto text_of = [](const Json& value) {
    if (value.is_number()) return fmt::format("{}", value.get<double>());
    return value.is_string() ? value.get<std::string>() : value.dump();
  };
  const auto size_of = [&](const Json& size) { return parse_integer(text_of(size), 1, kMaxSize); };
  if (key == "calls") {
    layer.calls = size_of(field);
  } else if (key == "part") {
    layer.part = text_of(field);
  } else if (key == "latent") {
    layer.latent_dim = size_of(field.at(0));
    layer.latent_dim_v = size_of(field.at(1));
  } else if (key == "bias_per_head") {
    layer.bias_per_head = parse_bool(text_of(field));
    if (layer.bias_per_head) layer.geometry.mask = MaskKind::additive;
  } else if (key == "fixed_length") {
    layer.fixed_length = parse_bool(text_of(field));
  } else if (key == "seq") {
    layer.geometry.seq_q = layer.geometry.seq_kv = size_of(field);
  } else if (const Axis* axis = find_axis(key)) {
    axis->parse(layer.geometry, text_of(field));
  } else {
    throw InputError("this version lacks that axis; use a later one");
  }
}

void model_fields(auto io, Is<Model> auto& model) {
  io("name", model.name);
  io("type", model.type);
  io("source", model.source);
  io("layers", model.layers);
  io("left_out", model.left_out);
  io("notes", model.notes);
}

}  // namespace

void to_json(Json& json, const Layer& layer) {
  json = Json::object();
  if (layer.calls) json["calls"] = *layer.calls;
  if (!layer.part.empty()) json["part"] = layer.part;
  Case c = layer.geometry;
  if (c.kv_heads == 0) c.kv_heads = c.heads;
  if (c.head_dim_v == 0) c.head_dim_v = c.head_dim;
  const Json all = case_to_json(c);
  for (const auto& [key, field] : all.items()) {
    const Axis* axis = find_axis(key);
    if (axis && axis->text(c) != axis->text({})) json[key] = field;
  }
  if (layer.bias_per_head) json["bias_per_head"] = true;
  if (layer.fixed_length) json["fixed_length"] = true;
  if (layer.latent_dim > 0) json["latent"] = {layer.latent_dim, layer.latent_dim_v};
}

void from_json(const Json& json, Layer& layer) {
  for (const auto& [key, field] : json.items()) {
    try {
      set_layer_field(layer, key, field);
    } catch (const InputError& error) {
      throw InputError(fmt::format("{}: {}", key, error.what()));
    }
  }
  // These two then follow a head_dim that a sweep sets.
  Case& c = layer.geometry;
  if (c.head_dim_v == c.head_dim) c.head_dim_v = 0;
  if (c.scale && std::abs(*c.scale * std::sqrt(c.head_dim) - 1) < 1e-12) c.scale.reset();
}

void to_json(Json& json, const Model& model) { model_fields(Writer{json}, model); }
void from_json(const Json& json, Model& model) { model_fields(Reader{json}, model); }

}  // namespace sdpa
