#include "bench/config/models/file.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "bench/base/files.h"
#include "bench/config/models/described.h"
#include "bench/config/models/native.h"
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

Json ask_model_script(const ModelAccess& access, const Words& question, std::string_view input) {
  Json answer =
      Json::parse(ask_python(access.python, "read_model.py", question, input), nullptr, false);
  if (!answer.is_object()) throw InputError("Python gave no answer; check --python");
  if (answer.contains("refused")) throw InputError(answer["refused"].get<std::string>());
  return answer;
}

// `home` is where the model's own code would be.
Model trace_model(const std::string& text, const NeedsTrace& need, const Words& home,
                  const ModelAccess& access) {
  Words question{"trace"};
  if (access.may_run_remote_code) question.insert(question.end(), home.begin(), home.end());
  try {
    return ask_model_script(access, question, text).get<Model>();
  } catch (const InputError& error) {
    throw InputError(
        fmt::format("{}, and it cannot be traced: {}. {}", need.reason, error.what(), kByHand));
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
  Model model{.source = "described by hand"};
  if (type.empty()) {
    model.layers = read_described(config);
  } else if (auto native = read_natively(type, config); std::holds_alternative<Model>(native)) {
    model = std::get<Model>(std::move(native));
  } else {
    model = trace_model(text, std::get<NeedsTrace>(native), home, access);
  }
  for (const std::string tower : {"audio", "vision"}) {
    if (is_inside && !whole.value(tower + "_config", nlohmann::json()).is_null())
      model.left_out.push_back(fmt::format("the {} tower", tower));
  }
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
                    repository, error.what()));
  }
  try {
    return read_model_text(read_file(file, kMaxConfigBytes), home, access);
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", repository, error.what()));
  }
}

}  // namespace sdpa
