#include "bench/config/model.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>

#include "bench/base/files.h"
#include "bench/base/values.h"
#include "bench/config/node.h"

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

Json preset_json(const Node& node) {
  if (node.is_scalar()) return node.text;
  Json json;
  for (const Node& item : node.items)
    (node.is_map() ? json[item.key] : json.emplace_back()) = preset_json(item);
  return json;
}

Model read_preset(const Node& preset) {
  Model model{.name = preset.key, .source = "preset"};
  for (const Json& entry : preset_json(preset)) {
    if (entry.contains("left_out")) {
      entry["left_out"].get_to(model.left_out);
    } else {
      model.layers.push_back(entry.get<Layer>());
    }
  }
  return model;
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

// "ORG/NAME" or "ORG/NAME@REVISION"; after "hf://", also a bare NAME.
std::optional<Model> find_on_hub(std::string_view name, const ModelAccess& access) {
  static const RE2 pattern(R"((hf://)?((\w[\w.-]*/)?(\w[\w.-]*))(?:@(\w[\w./-]*))?)");
  std::string scheme, repository, owner, own, revision;
  if (!RE2::FullMatch(std::string(name), pattern, &scheme, &repository, &owner, &own, &revision))
    return std::nullopt;
  if (scheme.empty() && (owner.empty() || own.ends_with(".json"))) return std::nullopt;
  Model model = read_hub_model(repository, revision, access);
  model.name = own;
  return model;
}

}  // namespace

std::vector<std::string> preset_names() {
  std::vector<std::string> names;
  for (const Node& preset : presets().items) names.push_back(preset.key);
  return names;
}

Model find_model(const std::string& name, const fs::path& folder, const ModelAccess& access) {
  // A slash inside may be part of a name, as in "ViT-B/16".
  const bool is_path = name.find_first_of("./") == 0 || name.ends_with('/');
  if (const Node* preset = is_path ? nullptr : find_preset(name)) return read_preset(*preset);
  fs::path file = folder / expand_home(name);
  std::error_code ignored;
  if (name.find('/') == std::string::npos && !fs::exists(file, ignored)) {
    const auto names = preset_names();
    throw InputError(
        fmt::format("'{}' is neither a preset nor a file{}", name,
                    suggestion(name, std::vector<std::string_view>(names.begin(), names.end()))));
  }
  // A name that starts in a folder which is there is a path, perhaps a mistyped one.
  if (!fs::exists(folder / name.substr(0, name.find('/')), ignored)) {
    if (auto model = find_on_hub(name, access)) return *std::move(model);
  }
  if (fs::is_directory(file, ignored)) file /= "config.json";
  Model model = read_model_file(file, access);
  model.name = name_of_file(file);
  return model;
}

}  // namespace sdpa
