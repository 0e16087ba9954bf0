#include "bench/config/model.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "bench/base/files.h"
#include "bench/base/values.h"
#include "bench/config/node.h"
#include "bench/problem/axes.h"

namespace sdpa {
namespace embedded {
std::string_view model_presets();
}

namespace {

namespace fs = std::filesystem;

const Node& presets() {
  static const Node all = parse_yaml(embedded::model_presets(), "the model presets");
  return all;
}

Layer read_preset_layer(const Node& node) {
  Layer layer;
  for (const Node& entry : node.entries()) {
    if (entry.key == "calls") {
      layer.calls = entry.integer(1, kMaxSize);
    } else if (entry.key == "latent") {
      layer.latent_dim = entry.items.at(0).integer(1, kMaxSize);
      layer.latent_dim_v = entry.items.at(1).integer(1, kMaxSize);
    } else if (entry.key == "seq") {
      layer.geometry.seq_q = layer.geometry.seq_kv = entry.integer(1, kMaxSize);
    } else {
      find_axis(entry.key)->parse(layer.geometry, entry.scalar());
    }
  }
  return layer;
}

// "GPT2", "gpt-2" and "Llama 3.1 8B" all name presets.
std::string letters_of(std::string_view name) {
  std::string letters = folded(name);
  std::erase_if(letters, [](unsigned char letter) { return std::isalnum(letter) == 0; });
  return letters;
}

const Node* find_preset(const std::string& name) {
  const std::string wanted = letters_of(name);
  const Node* found = nullptr;
  for (const Node& preset : presets().items) {
    if (letters_of(preset.key) == wanted) return &preset;
    // A family's name stands for its first member, where all members have one geometry.
    const bool family = wanted == "gptoss" || wanted == "mistral7b" || wanted == "flux";
    if (family && !found && letters_of(preset.key).starts_with(wanted)) found = &preset;
  }
  return found;
}

// In the Hugging Face cache the file is in models--ORG--NAME/snapshots/HASH/.
std::string name_of_file(const fs::path& file) {
  const fs::path folder = fs::absolute(file).lexically_normal().parent_path();
  if (file.filename() != "config.json") return file.stem();
  if (folder.parent_path().filename() != "snapshots") return folder.filename();
  const std::string repository = folder.parent_path().parent_path().filename();
  const std::size_t last = repository.rfind("--");
  return last == std::string::npos ? repository : repository.substr(last + 2);
}

}  // namespace

std::vector<std::string> preset_names() {
  std::vector<std::string> names;
  for (const Node& preset : presets().items) names.push_back(preset.key);
  return names;
}

Model find_model(const std::string& name_or_path, const fs::path& folder) {
  // A slash inside may be part of a name, as in "ViT-B/16".
  const bool is_path = name_or_path.find_first_of("./") == 0 || name_or_path.ends_with('/');
  if (const Node* preset = is_path ? nullptr : find_preset(name_or_path)) {
    Model model{preset->key};
    for (const Node& layer : preset->items) model.layers.push_back(read_preset_layer(layer));
    return model;
  }
  fs::path file = folder / expand_home(name_or_path);
  std::error_code ignored;
  if (name_or_path.find('/') == std::string::npos && !fs::exists(file, ignored)) {
    const auto names = preset_names();
    throw InputError(fmt::format(
        "'{}' is neither a preset nor a file{}", name_or_path,
        suggestion(name_or_path, std::vector<std::string_view>(names.begin(), names.end()))));
  }
  if (fs::is_directory(file, ignored)) file /= "config.json";
  return {name_of_file(file), read_hugging_face(file)};
}

}  // namespace sdpa
