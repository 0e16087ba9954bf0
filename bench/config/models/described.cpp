#include "bench/config/models/described.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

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
      used_.insert(key.substr(0, key.find('/')));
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

  // The keys that nothing has asked for, but for those that are null or false.
  Words unread() const {
    Words keys;
    for (const auto& [key, value] : json_.items()) {
      if (!used_.contains(key) && !value.is_null() && value != false) keys.push_back(key);
    }
    return keys;
  }

 private:
  const nlohmann::json& json_;
  mutable std::set<std::string> used_;
};

bool has_any(const std::string& text, const Keys& parts) {
  return std::ranges::any_of(
      parts, [&](const std::string& part) { return text.find(part) != std::string::npos; });
}

bool is_bidirectional(const Description& model) {
  const std::string word = model.word({"use_bidirectional_attention"});
  return word == "true" || word == "all";
}

bool is_encoder(const Description& model) {
  if (const auto causal = model.flag("is_causal")) return !*causal;
  if (is_bidirectional(model)) return true;
  if (model.flag("is_decoder") == true || has_any(model.word({"architectures/0"}), {"causallm"}))
    return false;
  return model.find({"patch_size"}) != nullptr;
}

std::int64_t head_dim_of(const Description& model, std::int64_t heads) {
  if (const auto dim = model.size({"head_dim", "kv_channels"})) return *dim;
  const std::int64_t hidden = model.required_size({"hidden_size", "n_embd", "d_model", "dim"});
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
  return model
      .size({"num_key_value_heads", "n_head_kv", "num_kv_heads", "n_kv_heads", "kv_heads",
             "attn_config/kv_n_heads"})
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
    c.head_dim_v = model.size({"v_head_dim"}).value_or(0);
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
  std::int64_t chunked = 0;
  std::int64_t recurrent = 0;
};

LayerCounts count_listed_layers(const nlohmann::json& types, std::optional<std::int64_t> layers) {
  if (!types.is_array()) throw InputError("layer_types is not a list");
  LayerCounts counts;
  for (const auto& type : types) {
    const std::string name = Description::text_of(type);
    if (name == "full_attention" || name == "attention") {
      ++counts.full;
    } else if (name == "sliding_attention") {
      ++counts.sliding;
    } else if (name == "chunked_attention") {
      ++counts.chunked;
    } else if (has_any(name, {"linear_attention", "mamba", "conv", "recurrent"})) {
      ++counts.recurrent;
    } else if (!has_any(name, {"mlp", "moe"})) {
      throw InputError(fmt::format("layer_types: {} is not supported", name));
    }
  }
  if (counts.full + counts.sliding + counts.chunked == 0)
    throw InputError("layer_types lists no attention layer");
  if (layers && *layers != std::ssize(types))
    throw InputError(fmt::format("layer_types lists {} of {} layers", types.size(), *layers));
  return counts;
}

// Each family has its own way to say that layers differ.
void refuse_layer_patterns(const Description& model) {
  if (model.find({"attention_chunk_size"})) {
    throw InputError(
        "attention_chunk_size needs layer_types to list the layers of chunked_attention; if all "
        "layers have chunks, write attention_chunk");
  }
  for (const char* key :
       {"attention_types", "attention_window", "attention_window_size", "attn_layer_indices",
        "attn_layer_period", "block_types", "cross_attention_layers", "full_attention_interval",
        "full_attn_idxs", "hybrid_layer_pattern", "hybrid_override_pattern", "layers_block_type",
        "local_attention"}) {
    if (!model.find({key}) || model.word({key}) == "false") continue;
    throw InputError(fmt::format("{} is not understood, and the key layer_types is missing", key));
  }
}

std::int64_t window_of(const Description& model) {
  if (model.flag("use_sliding_window") == false) return 0;
  return model.size({"sliding_window", "window"}, 0).value_or(0);
}

// Without causality, transformers gives each side the whole window, and Gemma half of it.
Layer with_window(Layer layer, const Description& model) {
  const std::int64_t window = window_of(model);
  Case& c = layer.geometry;
  if (c.causal != Causal::none) {
    c.window = window;
  } else if (window > 0) {
    c.window_left = c.window_right = is_bidirectional(model) ? window / 2 : window;
  }
  return layer;
}

Layer with_chunks(Layer layer, const Description& model) {
  layer.geometry.attention_chunk =
      model.size({"attention_chunk_size", "attention_chunk"}).value_or(0);
  return layer;
}

// Empty where all layers are of one kind.
std::optional<LayerCounts> count_layers(const Description& model, const Layer& plain) {
  if (const auto* types = model.find({"layer_types"}))
    return count_listed_layers(*types, plain.calls);
  refuse_layer_patterns(model);
  if (window_of(model) == 0) return std::nullopt;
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
  encoder.fixed_length = cross.fixed_length = encoder.geometry.seq_kv > 0;
  encoder.part = kEncoder;
  decoder.part = kDecoder;
  cross.part = kCrossAttention;
  return {encoder, decoder, cross};
}

void read_stack(const Description& model, Model& read) {
  Layer full =
      read_layer(model, {"num_attention_heads", "n_head", "n_heads", "decoder_attention_heads"},
                 {"num_hidden_layers", "n_layer", "n_layers", "num_layers", "decoder_layers"});
  full.geometry.topk = model.size({"index_topk", "topk"}, 0).value_or(0);
  full.geometry.alibi = model.read({"alibi", "attn_config/alibi"}, parse_bool).value_or(false) ||
                        model.word({"position_embedding_type"}) == "alibi";
  if (full.geometry.topk > 0) read.left_out.emplace_back("the indexer that chooses the keys");
  const auto counts = count_layers(model, full);
  if (!counts) {
    read.layers = {with_chunks(with_window(full, model), model)};
    return;
  }
  const auto add = [&](Layer layer, std::int64_t calls) {
    layer.calls = calls;
    read.layers.push_back(std::move(layer));
  };
  if (counts->full > 0) add(full, counts->full);
  if (counts->sliding > 0) {
    if (window_of(model) == 0) {
      throw InputError(
          "layer_types has sliding_attention, but the key sliding_window is missing or off");
    }
    add(with_window(full, model), counts->sliding);
  }
  if (counts->chunked > 0) {
    add(with_chunks(full, model), counts->chunked);
    if (read.layers.back().geometry.attention_chunk == 0)
      throw InputError(
          "layer_types has chunked_attention, but the key attention_chunk_size is missing");
  }
  if (counts->recurrent > 0)
    read.left_out.push_back(quantity(counts->recurrent, "recurrent layer"));
}

// No key is passed over in silence. One that is named as an axis was meant to have an effect.
void account_for_unread(const Description& model, Model& read) {
  const Words unread = model.unread();
  const Keys also_usual{"dtype", "dropout", "head_dim"};  // in a config, with another meaning
  for (const std::string& key : unread) {
    if (key != "index_topk" && (!find_axis(key) || std::ranges::count(also_usual, key) > 0))
      continue;
    throw InputError(fmt::format(
        "the key {} would have no effect in this file; set that axis by a flag or in a sweep",
        key));
  }
  if (!unread.empty())
    read.notes.push_back(fmt::format("Keys that were not read: {}.", listing(unread, 60)));
}

}  // namespace

Model read_described(const nlohmann::json& config) {
  const Description model(config);
  Model read{.source = "described by hand"};
  try {
    if (model.find({"encoder_attention_heads"})) {
      read.layers = read_encoder_and_decoder(model);
    } else {
      read_stack(model, read);
    }
  } catch (const InputError& error) {
    if (!config.contains("_class_name")) throw;
    throw InputError(fmt::format(
        "{}. The configs of diffusers are not read; there are the presets flux.1 and wan-2.1-14b",
        error.what()));
  }
  account_for_unread(model, read);
  return read;
}

}  // namespace sdpa
