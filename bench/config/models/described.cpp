#include "bench/config/models/described.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "bench/base/errors.h"
#include "bench/base/values.h"

namespace sdpa {
namespace {

using Keys = std::vector<std::string>;

class Description {
 public:
  explicit Description(const nlohmann::json& json) : json_(json) {}

  // The first of the keys that is there and not null. "a/b" is b inside a.
  const nlohmann::json* find(const Keys& keys, std::string* name = nullptr) const {
    for (const std::string& key : keys) {
      const nlohmann::json::json_pointer path("/" + key);
      if (!json_.contains(path) || json_[path].is_null()) continue;
      if (name) *name = key;
      return &json_[path];
    }
    return nullptr;
  }

  template <class Parse>
  auto read(const Keys& keys, Parse parse) const -> std::optional<decltype(parse(""))> {
    std::string name;
    const auto* value = find(keys, &name);
    if (!value) return std::nullopt;
    try {
      return parse(text_of(*value));
    } catch (const InputError& error) {
      throw InputError(fmt::format("{}: {}", name, error.what()));
    }
  }

  std::optional<std::int64_t> size(const Keys& keys, std::int64_t least = 1) const {
    return read(keys, [&](std::string_view text) { return parse_integer(text, least, 1 << 24); });
  }
  std::int64_t required_size(const Keys& keys) const {
    if (const auto value = size(keys)) return *value;
    throw InputError(fmt::format("the key {} is missing", fmt::join(keys, " or ")));
  }
  std::optional<double> number(const Keys& keys, double low, double high) const {
    return read(keys, [&](std::string_view text) {
      const double value = parse_number(text);
      if (value < low || value > high) throw InputError(fmt::format("{} is out of range", text));
      return value;
    });
  }
  std::optional<bool> flag(const std::string& key) const { return read({key}, parse_bool); }
  std::string word(const Keys& keys) const { return read(keys, folded).value_or(""); }

  static std::string text_of(const nlohmann::json& value) {
    return value.is_string() ? value.get<std::string>() : value.dump();
  }

 private:
  const nlohmann::json& json_;
};

bool has_any(const std::string& text, const Keys& parts) {
  return std::ranges::any_of(
      parts, [&](const std::string& part) { return text.find(part) != std::string::npos; });
}

bool is_encoder(const Description& model) {
  if (const auto causal = model.flag("is_causal")) return !*causal;
  const std::string bidirectional = model.word({"use_bidirectional_attention"});
  if (bidirectional == "true" || bidirectional == "all") return true;
  if (model.flag("is_decoder") == true || has_any(model.word({"architectures/0"}), {"causallm"}))
    return false;
  return model.find({"patch_size"}) != nullptr;
}

std::int64_t head_dim_of(const Description& model, std::int64_t heads) {
  if (const auto dim = model.size({"head_dim", "kv_channels"})) return *dim;
  const std::int64_t hidden = model.required_size({"hidden_size", "n_embd", "d_model"});
  if (hidden % heads == 0) return hidden / heads;
  throw InputError(fmt::format(
      "the key head_dim is missing, and {} heads do not divide the size {}", heads, hidden));
}

void read_latent_attention(const Description& model, Layer& layer) {
  const std::int64_t rope = model.required_size({"qk_rope_head_dim"});
  layer.geometry.head_dim = model.required_size({"qk_nope_head_dim"}) + rope;
  layer.geometry.head_dim_v = model.required_size({"v_head_dim"});
  layer.latent_dim_v = model.required_size({"kv_lora_rank"});
  layer.latent_dim = layer.latent_dim_v + rope;
  // YaRN's correction for long contexts enters both the query and the key.
  const auto rope_value = [&](const std::string& key) {
    return model.number({"rope_scaling/" + key, "rope_parameters/" + key}, 0, 1e9);
  };
  const double stretch = std::max(rope_value("factor").value_or(1), 1.0);
  const double gain = 1 + 0.1 * rope_value("mscale_all_dim").value_or(0) * std::log(stretch);
  layer.geometry.scale = gain * gain / std::sqrt(layer.geometry.head_dim);
}

std::int64_t key_heads_of(const Description& model, std::int64_t heads) {
  if (model.flag("multi_query") == true && model.flag("new_decoder_architecture") != true) return 1;
  if (model.flag("multi_query_attention") == true) {
    return model.required_size({"multi_query_group_num"});
  }
  return model.size({"num_key_value_heads", "n_head_kv", "num_kv_heads", "attn_config/kv_n_heads"})
      .value_or(heads);
}

Layer read_layer(const Description& model, const Keys& heads_keys, const Keys& layers_keys) {
  Layer layer{.calls = model.size(layers_keys)};
  Case& c = layer.geometry;
  c.heads = model.required_size(heads_keys);
  c.kv_heads = key_heads_of(model, c.heads);
  if (model.find({"qk_nope_head_dim", "kv_lora_rank"})) {
    read_latent_attention(model, layer);
  } else {
    c.head_dim = head_dim_of(model, c.heads);
  }
  if (const auto scalar = model.number({"query_pre_attn_scalar"}, 1e-9, 1e9)) {
    c.scale = 1 / std::sqrt(*scalar);
  }
  if (const auto scale = model.number({"attention_multiplier"}, 0, 1e9)) c.scale = scale;
  if (model.flag("scale_attn_weights") == false) c.scale = 1;
  c.softcap = model.number({"attn_logit_softcapping"}, 0, 1e9).value_or(0);
  c.dropout =
      model.number({"attention_dropout", "attn_pdrop", "attention_probs_dropout_prob"}, 0, 0.999)
          .value_or(0);
  c.causal = is_encoder(model) ? Causal::none : Causal::bottom_right;
  return layer;
}

struct LayerCounts {
  std::int64_t full = 0;
  std::int64_t sliding = 0;
};

LayerCounts count_listed_layers(const nlohmann::json& types) {
  LayerCounts counts;
  for (const auto& type : types) {
    const std::string name = Description::text_of(type);
    counts.full += name == "full_attention" || name == "attention";
    counts.sliding += name == "sliding_attention";
    const bool is_known =
        name == "full_attention" || name == "attention" || name == "sliding_attention" ||
        has_any(name, {"linear_attention", "mamba", "conv", "recurrent", "mlp", "moe"});
    if (!is_known) throw InputError(fmt::format("layer_types: {} is not supported", name));
  }
  if (counts.full + counts.sliding == 0) throw InputError("layer_types lists no attention layer");
  return counts;
}

// Each family has its own way to say that layers differ.
void refuse_layer_patterns(const Description& model) {
  for (const char* key :
       {"attention_chunk_size", "attention_types", "attention_window", "attention_window_size",
        "attn_layer_indices", "attn_layer_period", "block_types", "cross_attention_layers",
        "full_attention_interval", "full_attn_idxs", "hybrid_layer_pattern",
        "hybrid_override_pattern", "layers_block_type", "local_attention"}) {
    if (!model.find({key}) || model.word({key}) == "false") continue;
    throw InputError(fmt::format("{} is not understood, and the key layer_types is missing", key));
  }
}

// Empty where all layers are of one kind.
std::optional<LayerCounts> count_layers(const Description& model, bool has_window) {
  if (const auto* types = model.find({"layer_types"})) return count_listed_layers(*types);
  refuse_layer_patterns(model);
  if (!has_window) return std::nullopt;
  const auto period = model.size({"sliding_window_pattern"});
  const auto first_sliding = model.size({"max_window_layers"}, 0);
  if (!period && !first_sliding) return std::nullopt;
  const std::int64_t layers = model.required_size({"num_hidden_layers"});
  const std::int64_t full = period ? layers / *period : std::min(layers, *first_sliding);
  return LayerCounts{full, layers - full};
}

std::vector<Layer> read_encoder_and_decoder(const Description& model) {
  Layer encoder = read_layer(model, {"encoder_attention_heads"}, {"encoder_layers"});
  Layer decoder = read_layer(model, {"decoder_attention_heads"}, {"decoder_layers"});
  encoder.geometry.causal = Causal::none;
  encoder.geometry.seq_q = encoder.geometry.seq_kv =
      model.size({"max_source_positions"}).value_or(0);
  decoder.geometry.seq_q = decoder.geometry.seq_kv =
      model.size({"max_target_positions"}).value_or(0);
  Layer cross = decoder;
  cross.geometry.causal = Causal::none;
  cross.geometry.seq_kv = encoder.geometry.seq_kv;
  encoder.part = "encoder";
  decoder.part = "decoder";
  cross.part = "cross-attention";
  return {encoder, decoder, cross};
}

}  // namespace

std::vector<Layer> read_described(const nlohmann::json& config) {
  const Description model(config);
  if (model.find({"encoder_attention_heads"})) return read_encoder_and_decoder(model);
  Layer full =
      read_layer(model, {"num_attention_heads", "n_head", "n_heads", "decoder_attention_heads"},
                 {"num_hidden_layers", "n_layer", "n_layers", "num_layers", "decoder_layers"});
  Layer sliding = full;
  if (model.flag("use_sliding_window") != false) {
    sliding.geometry.window = model.size({"sliding_window"}, 0).value_or(0);
  }
  const auto counts = count_layers(model, sliding.geometry.window > 0);
  if (sliding.geometry.window > 0 && is_encoder(model) && (!counts || counts->sliding > 0)) {
    throw InputError("sliding_window: a window on both sides is not supported");
  }
  if (!counts) return {sliding};
  if (counts->sliding > 0 && sliding.geometry.window == 0) {
    throw InputError(
        "layer_types has sliding_attention, but the key sliding_window is missing or off");
  }
  full.calls = counts->full;
  sliding.calls = counts->sliding;
  std::vector<Layer> layers{full, sliding};
  std::erase_if(layers, [](const Layer& layer) { return layer.calls == 0; });
  return layers;
}

}  // namespace sdpa
