#include "bench/config/models/sizes.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "bench/base/errors.h"

namespace sdpa {
namespace {

// The names that families have for one size, with the heads and the layers first.
const std::vector<Words>& size_names() {
  static const std::vector<Words> all{
      {"num_attention_heads", "n_head", "n_heads", "num_heads", "heads", "attention_heads",
       "encoder_attention_heads", "decoder_attention_heads"},
      {"num_hidden_layers", "n_layer", "n_layers", "num_layers", "layers", "depth", "depths",
       "encoder_layers", "decoder_layers", "layers_block_type", "hybrid_override_pattern"},
      {"hidden_size", "n_embd", "n_embed", "d_model", "dim", "embed_dim"},
      {"num_key_value_heads", "num_kv_heads", "n_kv_heads", "n_head_kv", "kv_heads"},
      {"head_dim", "d_kv", "kv_channels", "attention_head_dim"},
      {"sliding_window", "window"}};
  return all;
}

struct SizeKeys {
  Words read;     // by the type
  Words foreign;  // in the config, and not read
  bool is_given = false;
};

SizeKeys size_keys_of(const Words& names, const nlohmann::json& config,
                      const nlohmann::json& keys) {
  SizeKeys size;
  for (const std::string& name : names) {
    if (keys.contains(name)) {
      size.read.push_back(name);
      size.is_given = size.is_given || config.contains(name);
    } else if (config.contains(name) && config[name].is_number()) {
      size.foreign.push_back(name);
    }
  }
  return size;
}

}  // namespace

void refuse_foreign_sizes(const std::string& type, const nlohmann::json& config,
                          const nlohmann::json& keys) {
  Words found, wanted;
  for (const Words& names : size_names()) {
    const SizeKeys size = size_keys_of(names, config, keys);
    if (size.is_given || size.read.empty() || size.foreign.empty()) continue;
    found.push_back(size.foreign.front());
    wanted.push_back(size.read.front());
  }
  if (found.empty()) return;
  throw InputError(fmt::format("it has {}, but the model type '{}' reads {}", listing(found), type,
                               listing(wanted)));
}

void require_own_sizes(const std::string& type, const nlohmann::json& config,
                       const nlohmann::json& keys) {
  const SizeKeys heads = size_keys_of(size_names()[0], config, keys);
  const SizeKeys layers = size_keys_of(size_names()[1], config, keys);
  if (heads.is_given || layers.is_given || heads.read.empty() || layers.read.empty()) return;
  throw InputError(fmt::format(
      "it has neither {} nor {}, so it would be read as the default model of the type '{}'",
      heads.read.front(), layers.read.front(), type));
}

Words default_sizes(const nlohmann::json& config, const nlohmann::json& keys) {
  Words defaults;
  for (const Words& names : size_names()) {
    const SizeKeys size = size_keys_of(names, config, keys);
    for (const std::string& name : size.read) {
      if (!size.is_given && keys[name].is_number())
        defaults.push_back(fmt::format("{} {}", name, keys[name].dump()));
    }
  }
  return defaults;
}

std::string note_of_defaults(const Words& defaults) {
  return fmt::format("By its type's default, it has {}.", listing(defaults));
}

}  // namespace sdpa
