#include "bench/config/models/file.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "bench/base/files.h"
#include "bench/config/models/described.h"
#include "bench/config/models/expression.h"
#include "bench/config/models/native.h"
#include "bench/config/models/sizes.h"
#include "bench/config/node.h"
#include "bench/config/python.h"
#include "bench/results/format.h"

namespace sdpa {
namespace {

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

nlohmann::json parse_model_config(const std::string& text) {
  const std::string quoted = with_non_finite_quoted(text);
  if (depth_of_json(quoted) > 32) throw InputError("nested deeper than the limit of 32");
  try {
    auto config = nlohmann::json::parse(quoted);
    if (!config.is_object()) throw InputError("not a JSON object");
    return config;
  } catch (const nlohmann::json::exception& error) {
    throw InputError(fmt::format("not valid JSON: {}", error.what()));
  }
}

std::string model_type_of(const nlohmann::json& config) {
  const auto type = config.find("model_type");
  if (type == config.end() || type->is_null()) return "";
  if (!type->is_string()) throw InputError("model_type is not a name");
  return *type;
}

// The model ran, and its attention fits no axes.
struct Inexpressible : InputError {
  using InputError::InputError;
};

Json ask_model_script(const ModelAccess& access, const Words& question, std::string_view input) {
  Json answer =
      Json::parse(ask_python(access.python, "read_model.py", question, input), nullptr, false);
  if (!answer.is_object()) throw InputError("Python gave no answer; check --python");
  if (!answer.contains("refused")) return answer;
  const std::string reason = answer["refused"];
  if (answer.value("ran", false)) throw Inexpressible(reason);
  throw InputError(reason);
}

// `home` is where the model's own code is, if that may run.
Model trace_model(const std::string& text, const nlohmann::json& config, const Words& home,
                  const ModelAccess& access) {
  Words question{"trace"};
  question.insert(question.end(), home.begin(), home.end());
  const Json answer = ask_model_script(access, question, text);
  Model model = answer.get<Model>();
  const std::string section = answer.at("reads").at("section");
  const nlohmann::json keys = answer.at("reads").at("keys");
  const nlohmann::json& sizes = section.empty() ? config : config.at(section);
  refuse_foreign_sizes(model_type_of(config), sizes, keys);
  if (section.empty()) require_own_sizes(model_type_of(config), sizes, keys);
  if (const Words defaults = default_sizes(sizes, keys); !defaults.empty())
    model.notes.push_back(note_of_defaults(defaults));
  return model;
}

// Its own code comes first where that may run. Code that does not run leaves its type's.
Model read_typed(const std::string& text, const nlohmann::json& config, const Words& home,
                 const ModelAccess& access) {
  const bool has_code = !own_classes(config).empty();
  std::string failure;
  if (has_code && access.may_run_remote_code) {
    try {
      Model model = trace_model(text, config, home, access);
      model.source += " with its own code";
      return model;
    } catch (const Inexpressible& error) {
      throw InputError(fmt::format("its own code is refused: {}. {}", error.what(), kByHand));
    } catch (const InputError& error) {
      failure = error.what();
    }
  }
  auto read = read_natively(model_type_of(config), config);
  if (const auto* need = std::get_if<NeedsTrace>(&read)) {
    try {
      read = trace_model(text, config, {}, access);
    } catch (const InputError& error) {
      throw InputError(fmt::format("{}, and it cannot be traced: {}. {}", need->reason,
                                   failure.empty() ? error.what() : failure, kByHand));
    }
  }
  Model model = std::get<Model>(std::move(read));
  if (!failure.empty()) {
    model.notes.push_back(fmt::format("Its own code was not read: {}.", clip(failure, 200)));
  } else if (has_code) {
    model.notes.emplace_back("Its own code was not read, and may differ; --allow-code traces it.");
  } else if (config.contains("text_config") && !own_classes(config["text_config"]).empty()) {
    model.notes.emplace_back("The code that its text_config names was not read, and may differ.");
  }
  return model;
}

// A decoder's type may have a tower under any of these keys.
void name_towers(const nlohmann::json& config, Model& model) {
  const std::vector<std::pair<std::string, Words>> towers{
      {"the audio tower",
       {"audio_config", "audio_encoder", "audio_tower", "mm_audio_tower", "speech_encoder"}},
      {"the vision tower",
       {"vision_config", "vision_encoder", "vision_tower", "mm_vision_tower", "visual",
        "img_processor"}}};
  // Its towers are among its parts, or its architecture is one of them.
  const Layer& first = model.layers.front();
  const bool is_tower =
      config.contains("text_config") && !model_type_of(config).empty() && first.geometry.seq_q > 0;
  if (!first.part.empty() || is_tower) return;
  for (const auto& [tower, keys] : towers) {
    const auto is_set = [&](const std::string& key) {
      return config.contains(key) && (config[key].is_object() || is_true(value_of(config[key])));
    };
    if (std::ranges::any_of(keys, is_set) && std::ranges::count(model.left_out, tower) == 0)
      model.left_out.push_back(tower);
  }
}

void require_whole_groups(const Model& model) {
  for (const Layer& layer : model.layers) {
    const Case& c = layer.geometry;
    if (c.kv_heads == 0 || c.heads % c.kv_heads == 0) continue;
    Words sentences = model.notes;
    sentences.insert(
        sentences.begin(),
        fmt::format("its {} heads are no multiple of its {} key heads.", c.heads, c.kv_heads));
    throw InputError(join(sentences, " "));
  }
}

// Within a part, the layers that see all keys come first.
void order_layers(std::vector<Layer>& layers) {
  Words parts;
  for (const Layer& layer : layers) parts.push_back(layer.part);
  std::ranges::stable_sort(layers, {}, [&](const Layer& layer) {
    const Case& c = layer.geometry;
    return std::pair(std::ranges::find(parts, layer.part),
                     c.window > 0 || c.window_left || c.attention_chunk > 0 || c.topk > 0);
  });
}

Model read_model_text(const std::string& text, const Words& home, const ModelAccess& access) {
  const nlohmann::json whole = parse_model_config(text);
  const bool is_inside = model_type_of(whole).empty() && whole.contains("text_config") &&
                         whole["text_config"].is_object();
  const nlohmann::json& config = is_inside ? whole["text_config"] : whole;
  const std::string type = model_type_of(config);
  Model model = type.empty() ? read_described(config) : read_typed(text, config, home, access);
  require_whole_groups(model);
  name_towers(whole, model);
  std::ranges::sort(model.left_out);
  model.type = type;
  order_layers(model.layers);
  return model;
}

}  // namespace

Model read_model_file(const std::filesystem::path& file, const ModelAccess& access) {
  const std::string text = read_file(file, kMaxConfigBytes);
  try {
    return read_model_text(text, {std::filesystem::absolute(file).parent_path()}, access);
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", file.string(), error.what()));
  }
}

Model read_hub_model(const std::string& repository, const std::string& revision,
                     const ModelAccess& access) {
  Words home{repository};
  if (!revision.empty()) home.push_back(revision);
  Words question{"fetch"};
  question.insert(question.end(), home.begin(), home.end());
  std::string file;
  try {
    file = ask_model_script(access, question, "").value("file", "");
  } catch (const InputError& error) {
    throw InputError(
        fmt::format("'{}' is no file or folder, and cannot be had from the Hugging Face Hub: {}",
                    join(home, "@"), error.what()));
  }
  try {
    return read_model_text(read_file(file, kMaxConfigBytes), home, access);
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", repository, error.what()));
  }
}

}  // namespace sdpa
