#include "bench/config/model.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <cctype>
#include <functional>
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
  Model model{.source = "preset"};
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

struct ModelSource {
  fs::path place;
  std::string name;
  std::function<Model(const ModelAccess&)> read;
};

// "ORG/NAME" or "ORG/NAME@REVISION"; after "hf://", also a bare NAME.
std::optional<ModelSource> find_on_hub(const std::string& name) {
  static const RE2 link(R"(https?://(?:www\.)?(?:huggingface|hf)\.co/([\w.-]+/[\w.-]+).*)");
  static const RE2 pattern(R"((hf://)?((\w[\w.-]*/)?(\w[\w.-]*))(?:@(\w[\w./-]*))?)");
  std::string scheme, repository, owner, own, revision;
  if (RE2::FullMatch(name, link, &repository))
    throw InputError(fmt::format("'{}' is a link; write ORG/NAME, here {}", name, repository));
  if (!RE2::FullMatch(name, pattern, &scheme, &repository, &owner, &own, &revision))
    return std::nullopt;
  if (scheme.empty() && (owner.empty() || own.ends_with(".json"))) return std::nullopt;
  return ModelSource{revision.empty() ? repository : repository + "@" + revision, own,
                     [=](auto& access) { return read_hub_model(repository, revision, access); }};
}

ModelSource source_of_model(const std::string& name, const fs::path& folder) {
  // A slash inside may be part of a name, as in "ViT-B/16".
  const bool is_path = name.find_first_of("./") == 0 || name.ends_with('/');
  if (const Node* preset = is_path ? nullptr : find_preset(name))
    return {preset->key, preset->key, [=](auto&) { return read_preset(*preset); }};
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
    if (auto source = find_on_hub(name)) return *std::move(source);
  }
  if (fs::is_directory(file, ignored)) file /= "config.json";
  const fs::path whole = fs::absolute(file).lexically_normal();
  return {file.filename() == "config.json" ? whole.parent_path() : whole, name_of_file(file),
          [=](auto& access) { return read_model_file(file, access); }};
}

// What a sweep's lengths do to each part.
void note_lengths(Model& model) {
  const auto has = [&](const char* part) {
    return std::ranges::count(model.layers, part, &Layer::part) > 0;
  };
  const auto fixed = std::ranges::find_if(model.layers, &Layer::fixed_length);
  const bool has_fixed = fixed != model.layers.end();
  if (has_fixed && !std::ranges::all_of(model.layers, &Layer::fixed_length)) {
    model.notes.push_back(
        fmt::format("Its {} layers keep their {} keys, whatever seq is.",
                    has(kCrossAttention) ? "encoder and cross-attention" : fixed->part,
                    fixed->geometry.seq_kv));
  }
  if (has(kEncoder) && has(kDecoder)) {
    model.notes.push_back(
        fmt::format("Where seq_q is not seq_kv, the encoder is left out{}.",
                    has_fixed ? "" : ", and the cross-attention has seq_kv keys"));
  }
}

std::string last_parts(const fs::path& place, std::size_t count) {
  const std::vector<fs::path> parts(place.begin(), place.end());
  fs::path last;
  for (std::size_t i = parts.size() - std::min(count, parts.size()); i < parts.size(); ++i)
    last /= parts[i];
  return last;
}

}  // namespace

std::vector<std::string> preset_names() {
  std::vector<std::string> names;
  for (const Node& preset : presets().items) names.push_back(preset.key);
  return names;
}

std::shared_ptr<const Model> ModelFinder::find(const std::string& name, const fs::path& folder) {
  const ModelSource source = source_of_model(name, folder);
  if (!models_.contains(source.place)) {
    Model model = source.read(access_);
    model.name = source.name;
    note_lengths(model);
    models_[source.place] = std::make_shared<Model>(std::move(model));
  }
  return models_[source.place];
}

void ModelFinder::make_names_distinct() {
  for (std::size_t count = 1;; ++count) {
    std::map<std::string, int> uses;
    for (const auto& [place, model] : models_) ++uses[model->name];
    if (uses.size() == models_.size()) return;
    for (const auto& [place, model] : models_) {
      if (uses[model->name] > 1) model->name = last_parts(place, count);
    }
  }
}

}  // namespace sdpa
