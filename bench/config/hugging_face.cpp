// Reads a model's attention geometry from its config.json.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "bench/base/files.h"
#include "bench/base/values.h"
#include "bench/config/model.h"
#include "bench/config/node.h"
#include "bench/results/format.h"

namespace sdpa {
namespace {

using Keys = std::vector<std::string>;

// A text_config is saved without the keys that have their model type's default value.
constexpr const char* kOmittedDefaults = R"({
  "llama": {"num_attention_heads": 32, "hidden_size": 4096, "num_hidden_layers": 32},
  "mistral": {"num_attention_heads": 32, "num_key_value_heads": 8, "hidden_size": 4096,
              "num_hidden_layers": 32, "sliding_window": 4096},
  "gemma": {"num_attention_heads": 16, "num_key_value_heads": 16, "head_dim": 256,
            "num_hidden_layers": 28},
  "gemma2": {"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
             "num_hidden_layers": 26, "query_pre_attn_scalar": 256, "sliding_window": 4096,
             "attn_logit_softcapping": 50},
  "gemma3_text": {"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
                  "num_hidden_layers": 26, "query_pre_attn_scalar": 256, "sliding_window": 4096}
})";

// Python writes Infinity and NaN, which JSON lacks. As text, they fail only a key that is read.
std::string with_non_finite_quoted(const std::string& json) {
  std::string quoted;
  for (std::size_t at = 0; at < json.size();) {
    std::size_t end = at + 1;
    for (; json[at] == '"' && end < json.size() && json[end] != '"'; ++end)
      end += json[end] == '\\';
    end += json[at] == '"';
    const char* quote = "";
    for (const std::string_view word : {"Infinity", "-Infinity", "NaN"}) {
      if (json.compare(at, word.size(), word) != 0) continue;
      end = at + word.size();
      quote = "\"";
    }
    quoted.append(quote).append(json, at, end - at).append(quote);
    at = end;
  }
  return quoted;
}

class ModelFile {
 public:
  explicit ModelFile(const std::filesystem::path& file) : file_(file) {
    const std::string text = with_non_finite_quoted(read_file(file, kMaxConfigBytes));
    if (depth_of_json(text) > 32) fail("nested deeper than the limit of 32");
    try {
      json_ = nlohmann::json::parse(text);
    } catch (const nlohmann::json::exception& error) {
      fail(fmt::format("not valid JSON: {}", error.what()));
    }
    if (!json_.is_object()) fail("not a JSON object");
    if (!find({"text_config"}) || !json_["text_config"].is_object()) return;
    auto filled = nlohmann::json::parse(kOmittedDefaults)
                      .value(text_of(json_["text_config"]["model_type"]), nlohmann::json::object());
    filled.update(json_["text_config"]);
    json_ = filled;
  }

  [[noreturn]] void fail(const std::string& cause) const {
    throw InputError(fmt::format("{}: {}", file_.string(), cause));
  }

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
      fail(fmt::format("{}: {}", name, error.what()));
    }
  }

  std::optional<std::int64_t> size(const Keys& keys, std::int64_t least = 1) const {
    return read(keys, [&](std::string_view text) { return parse_integer(text, least, 1 << 24); });
  }
  std::int64_t required_size(const Keys& keys) const {
    if (const auto value = size(keys)) return *value;
    fail(fmt::format("the key {} is missing", fmt::join(keys, " or ")));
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
  std::string type() const { return word({"model_type"}); }

  static std::string text_of(const nlohmann::json& value) {
    return value.is_string() ? value.get<std::string>() : value.dump();
  }

 private:
  std::filesystem::path file_;
  nlohmann::json json_;
};

bool has_any(const std::string& text, const Keys& parts) {
  return std::ranges::any_of(
      parts, [&](const std::string& part) { return text.find(part) != std::string::npos; });
}

bool is_encoder(const ModelFile& model) {
  if (const auto causal = model.flag("is_causal")) return !*causal;
  const std::string bidirectional = model.word({"use_bidirectional_attention"});
  if (bidirectional == "true" || bidirectional == "all") return true;
  if (model.flag("is_decoder") == true || has_any(model.word({"architectures/0"}), {"causallm"}))
    return false;
  const std::string type = model.type();
  if (has_any(type, {"bert", "electra", "mpnet", "esm", "siglip", "wav2vec2", "wavlm"}) ||
      model.find({"patch_size"}))
    return true;
  if (type.empty() || model.find({"use_cache", "num_key_value_heads", "decoder_attention_heads"}) ||
      has_any(type, {"gpt", "llama", "mistral", "qwen", "gemma", "falcon", "phi", "clip_text"}))
    return false;
  model.fail(
      fmt::format("the key is_causal is missing, and the model type '{}' does not tell", type));
}

std::int64_t head_dim_of(const ModelFile& model, std::int64_t heads) {
  if (const auto dim = model.size({"head_dim", "kv_channels"})) return *dim;
  // In these the hidden size says nothing of it.
  if (model.type().starts_with("gemma") || model.type() == "qwen3" || model.type() == "gpt_oss") {
    return model.required_size({"head_dim"});
  }
  const std::int64_t hidden = model.required_size({"hidden_size", "n_embd", "d_model"});
  if (hidden % heads == 0) return hidden / heads;
  model.fail(fmt::format("the key head_dim is missing, and {} heads do not divide the size {}",
                         heads, hidden));
}

void read_latent_attention(const ModelFile& model, Layer& layer) {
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

std::int64_t key_heads_of(const ModelFile& model, std::int64_t heads) {
  if (model.flag("multi_query") == true && model.flag("new_decoder_architecture") != true) return 1;
  if (model.flag("multi_query_attention") == true) {
    return model.required_size({"multi_query_group_num"});
  }
  return model.size({"num_key_value_heads", "n_head_kv", "num_kv_heads", "attn_config/kv_n_heads"})
      .value_or(heads);
}

// Only where the model's length is fixed, not where it is a mere maximum.
std::int64_t fixed_length_of(const ModelFile& model) {
  const auto is_number = [&](const char* key) {
    return model.find({key}) && model.find({key})->is_number();
  };
  if (!is_encoder(model))
    return model.type() == "gpt2" ? model.size({"n_positions"}).value_or(0) : 0;
  if (model.type() == "vit" && is_number("image_size") && is_number("patch_size")) {
    const std::int64_t side = *model.size({"image_size"}) / *model.size({"patch_size"});
    return std::min(side * side + 1, kMaxSize);
  }
  return model.type() == "bert" ? model.size({"max_position_embeddings"}).value_or(0) : 0;
}

Layer read_layer(const ModelFile& model, const Keys& heads_keys, const Keys& layers_keys) {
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
  c.sinks = model.type() == "gpt_oss";
  c.causal = is_encoder(model) ? Causal::none : Causal::bottom_right;
  c.seq_q = c.seq_kv = fixed_length_of(model);
  return layer;
}

struct LayerCounts {
  std::int64_t full = 0;
  std::int64_t sliding = 0;
};

LayerCounts count_listed_layers(const ModelFile& model, const nlohmann::json& types) {
  LayerCounts counts;
  for (const auto& type : types) {
    const std::string name = ModelFile::text_of(type);
    counts.full += name == "full_attention" || name == "attention";
    counts.sliding += name == "sliding_attention";
    const bool is_known =
        name == "full_attention" || name == "attention" || name == "sliding_attention" ||
        has_any(name, {"linear_attention", "mamba", "conv", "recurrent", "mlp", "moe"});
    if (!is_known) model.fail(fmt::format("layer_types: {} is not supported", name));
  }
  if (counts.full + counts.sliding == 0) model.fail("layer_types lists no attention layer");
  return counts;
}

// Each family has its own way to say that layers differ.
void refuse_layer_patterns(const ModelFile& model) {
  for (const char* key :
       {"attention_chunk_size", "attention_types", "attention_window", "attention_window_size",
        "attn_layer_indices", "attn_layer_period", "block_types", "cross_attention_layers",
        "full_attention_interval", "full_attn_idxs", "hybrid_layer_pattern",
        "hybrid_override_pattern", "layers_block_type", "local_attention"}) {
    if (!model.find({key}) || model.word({key}) == "false") continue;
    model.fail(fmt::format("{} is not understood, and the key layer_types is missing", key));
  }
}

// Empty where all layers are of one kind.
std::optional<LayerCounts> count_layers(const ModelFile& model, bool has_window) {
  if (const auto* types = model.find({"layer_types"})) return count_listed_layers(model, *types);
  refuse_layer_patterns(model);
  if (!has_window) return std::nullopt;
  const std::string type = model.type();
  auto period = model.size({"sliding_window_pattern"});
  if (!period && (type == "gemma2" || type == "gpt_oss")) period = 2;
  if (!period && type.starts_with("gemma3")) period = 6;
  const auto first_sliding = model.size({"max_window_layers"}, 0);
  if (!period && !first_sliding) return std::nullopt;
  const std::int64_t layers = model.required_size({"num_hidden_layers"});
  const std::int64_t full = period ? layers / *period : std::min(layers, *first_sliding);
  return LayerCounts{full, layers - full};
}

std::vector<Layer> read_encoder_and_decoder(const ModelFile& model) {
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
  return {encoder, decoder, cross};
}

}  // namespace

std::vector<Layer> read_hugging_face(const std::filesystem::path& file) {
  const ModelFile model(file);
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
    model.fail("sliding_window: a window on both sides is not supported");
  }
  if (!counts) return {sliding};
  if (counts->sliding > 0 && sliding.geometry.window == 0) {
    model.fail("layer_types has sliding_attention, but the key sliding_window is missing or off");
  }
  full.calls = counts->full;
  sliding.calls = counts->sliding;
  std::vector<Layer> layers{full, sliding};
  std::erase_if(layers, [](const Layer& layer) { return layer.calls == 0; });
  return layers;
}

}  // namespace sdpa
