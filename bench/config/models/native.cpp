#include "bench/config/models/native.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "bench/base/values.h"
#include "bench/config/models/expression.h"
#include "bench/config/models/sizes.h"
#include "bench/config/node.h"

namespace sdpa {
namespace embedded {
std::string_view model_types();
}

namespace {

constexpr std::int64_t kMostLayers = 4096;

const Node& type_table() {
  static const Node all = parse_yaml(embedded::model_types(), "the model types");
  return all;
}

struct Rule {
  std::string text;
  Expression expression;
};
using Rules = std::map<std::string, Rule>;

Rule rule_of(const Node& node) { return {node.scalar(), parse_expression(node.scalar())}; }

// An entry of the table, over those that it is like.
struct ModelType {
  struct Section {
    std::string part;
    Rule type, config;
  };
  std::map<std::string, Value> keys;  // with their defaults
  std::map<std::string, Rules> rules{
      {"let", {}}, {"layer", {}}, {"left_out", {}}, {"trace_if", {}}, {"refuse_if", {}}};
  Words parts{""};
  std::set<std::string> ignores;
  std::vector<Section> sections;
  std::string class_name, refused;

  void add(const Node& entry) {
    if (const Node* like = entry.find("like")) {
      for (const Node& name : like->one_or_more()) add(*type_table().find(name.text));
    }
    for (const Node& field : entry.entries()) {
      if (field.key == "class") class_name = field.text;
      if (field.key == "refused") refused = field.text;
      if (field.key == "parts") parts.clear();
      if (field.key == "like") continue;
      for (const Node& item : field.items) add_item(field.key, item);
    }
  }

  void add_item(const std::string& field, const Node& item) {
    if (field == "keys") {
      keys[item.key] = value_of(nlohmann::json::parse(item.text));
    } else if (field == "parts") {
      parts.push_back(item.text);
    } else if (field == "ignores") {
      ignores.insert(item.text);
    } else if (field == "sections") {
      sections.push_back({item.key, rule_of(item.items.at(0)), rule_of(item.items.at(1))});
    } else {
      rules.at(field)[item.key] = rule_of(item);
    }
  }
};

struct Unhandled : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The "DeepseekV3" of DeepseekV3ForCausalLM, in lower case.
std::string family_of(const std::string& architecture) {
  std::size_t end = std::string::npos;
  for (const char* word : {"For", "With", "Model", "LMHead", "Encoder", "Text", "Vision"})
    end = std::min(end, architecture.find(word));
  return folded(architecture.substr(0, end));
}

std::string only_letters(std::string_view name) {
  std::string letters = folded(name);
  std::erase_if(letters, [](char c) { return !is_alphanumeric(c); });
  return letters;
}

class TypeReader {
 public:
  TypeReader(const std::string& name, Value config) : config_(std::move(config)) {
    const Node* entry = name.starts_with('.') ? nullptr : type_table().find(name);
    if (!entry) {
      std::string hint;
      for (const std::string& known : native_types()) {
        if (only_letters(known) == only_letters(name)) hint = " (did you mean '" + known + "'?)";
      }
      throw Unhandled(fmt::format("the model type '{}' is not read natively{}", name, hint));
    }
    name_ = name;
    type_.add(*entry);
    const Value listed = member_of(config_, "architectures");
    if (listed->is_array() && !listed->empty() && listed->front().is_string())
      architecture_ = listed->front();
  }

  // `is_whole` is false for a section, which may leave out every key that has its default.
  void read(const std::string& part, bool is_whole, Model& model) {
    if (!type_.refused.empty()) refuse(type_.refused);
    require_usual_class();
    check_keys();
    if (!type_.sections.empty()) {
      apply_conditions();
      read_sections(model);
    } else {
      for (const std::string& own : type_.parts) read_part(own, own.empty() ? part : own, model);
      check_sizes(is_whole);
    }
    if (recurrent_ > 0) model.left_out.push_back(quantity(recurrent_, "recurrent layer"));
    for (const auto& [what, rule] : type_.rules["left_out"]) {
      if (is_true(evaluate(rule))) model.left_out.push_back(what);
    }
    Words defaults;
    for (const std::string& key : defaults_used_)
      defaults.push_back(fmt::format("{} {}", key, type_.keys.at(key)->dump()));
    if (!defaults.empty())
      model.notes.push_back((part.empty() ? "" : part + ": ") + note_of_defaults(defaults));
    if (is_whole && !architecture_.empty() && !is_usual(architecture_)) {
      model.notes.push_back(fmt::format("Its class {} is not the usual one, and is read as {}.",
                                        clip(architecture_, 60), name_));
    }
  }

 private:
  [[noreturn]] void refuse(const std::string& reason) const {
    throw InputError(fmt::format("the model type '{}' is refused: {}. {}", name_, reason, kByHand));
  }
  [[noreturn]] void leave_to_trace(const std::string& what) const {
    throw Unhandled(fmt::format("the model type '{}' is not read natively with {}", name_, what));
  }

  bool is_usual(const std::string& class_name) const {
    const std::string family = family_of(class_name);
    return !family.empty() &&
           only_letters(type_.class_name.empty() ? name_ : type_.class_name).starts_with(family);
  }

  // A publisher may keep a known type's name for code of its own.
  void require_usual_class() const {
    Words classes = own_classes(*config_);
    if (is_true(member_of(config_, "auto_map")) && !architecture_.empty())
      classes.insert(classes.begin(), architecture_);
    for (const std::string& name : classes) {
      if (is_usual(name)) continue;
      throw Unhandled(
          fmt::format("{} is not the usual code of the model type '{}'", clip(name, 60), name_));
    }
  }

  void check_sizes(bool is_whole) const {
    nlohmann::json keys;
    for (const std::string& key : type_.ignores) keys[key] = nullptr;
    for (const auto& [key, usual] : type_.keys) keys[key] = *usual;
    refuse_foreign_sizes(name_, *config_, keys);
    if (is_whole) require_own_sizes(name_, *config_, keys);
  }

  // This layer's entry of per_layer_config, whose keys are indices, perhaps with leading zeros.
  Value overrides() const {
    const Value all = member_of(config_, "per_layer_config");
    Value found = value_of(nlohmann::json::object());
    if (!all->is_object()) return found;
    for (const auto& [key, entry] : all->items()) {
      const bool is_index = !key.empty() && key.size() < 6 &&
                            key.find_first_not_of("0123456789") == std::string::npos;
      if (!is_index || std::stoi(key) >= layers_ || !entry.is_object())
        leave_to_trace("such a per_layer_config");
      if (std::stoi(key) == layer_) found = Value(all, &entry);
    }
    return found;
  }

  void check_keys() const {
    for (const auto& [key, usual] : type_.keys) {
      const Value value = member_of(config_, key);
      if (usual->is_null() || value->is_null()) continue;
      if (value->is_structured()) leave_to_trace("a list for " + key);
      if (value->is_number() == usual->is_number() && !value->is_string()) continue;
      throw InputError(fmt::format("{}: {} is not {}", key, clip(value->dump(), 40),
                                   usual->is_number() ? "a number" : "true or false"));
    }
    for (const Node& guarded : type_table().find(".guarded")->items) {
      const std::string& key = guarded.text;
      const Value value = member_of(config_, key);
      // A wrapper's own sizes are not those of its sections.
      const bool is_ignored = !type_.sections.empty() && key != "is_causal";
      if (is_ignored || type_.keys.contains(key) || type_.ignores.contains(key)) continue;
      if (key == "is_causal" ? !value->is_null() : is_true(value)) leave_to_trace(key);
    }
  }

  Value named(const std::string& name) const {
    if (name == "i") return value_of(layer_);
    if (name == "part") return value_of(part_);
    if (name == "config") return config_;
    if (name == "architecture") return value_of(architecture_);
    if (name == "overrides") return overrides();
    if (const auto usual = type_.keys.find(name); usual != type_.keys.end()) {
      if (config_->contains(name)) return member_of(config_, name);
      if (usual->second->is_number_integer() && *usual->second > 1) defaults_used_.insert(name);
      return usual->second;
    }
    return type_.rules.at("let").at(name).expression([this](auto& n) { return named(n); });
  }

  Value evaluate(const Rule& rule) const {
    try {
      return rule.expression([this](auto& name) { return named(name); });
    } catch (const InputError& error) {
      throw InputError(fmt::format("{}: {}", expanded(rule), error.what()));
    }
  }

  // With the keys behind it, for a message.
  std::string expanded(const Rule& rule) const {
    std::set<std::string> keys;
    std::function<void(const Rule&)> collect = [&](const Rule& inner) {
      for (const std::string& word : split(inner.text, " ()[].,")) {
        if (type_.keys.contains(word)) keys.insert(word);
        if (type_.rules.at("let").contains(word)) collect(type_.rules.at("let").at(word));
      }
    };
    collect(rule);
    return keys.empty() ? rule.text : "in " + listing({keys.begin(), keys.end()});
  }

  bool holds_or(const std::string& name, bool otherwise) const {
    const Rules& all = type_.rules.at("let");
    return all.contains(name) ? is_true(evaluate(all.at(name))) : otherwise;
  }

  void apply_conditions() const {
    for (const auto& [reason, rule] : type_.rules.at("refuse_if")) {
      if (is_true(evaluate(rule))) refuse(reason);
    }
    for (const auto& [what, rule] : type_.rules.at("trace_if")) {
      if (is_true(evaluate(rule))) leave_to_trace(what);
    }
  }

  void read_sections(Model& model) const {
    for (const auto& [part, type, config] : type_.sections) {
      const Value name = evaluate(type);
      const Value section = evaluate(config);
      if (!name->is_string() || (!section->is_object() && !section->is_null()))
        throw InputError(fmt::format("{}_config is not the config of a model", part));
      TypeReader reader(name->get<std::string>(), section);
      if (!reader.type_.sections.empty()) leave_to_trace("a model inside its text_config");
      const bool is_tower = type_.sections.size() > 1;
      if (section->is_null()) {
        throw InputError(
            fmt::format("it has no {}_config, which holds the sizes of a '{}'", part, name_));
      }
      reader.read(is_tower ? part : "", section == config_, model);
    }
  }

  Layer read_layer() const {
    Layer layer;
    Json fields;
    for (const auto& [axis, rule] : type_.rules.at("layer")) {
      const Value value = evaluate(rule);
      const bool is_needed = axis == "heads" || axis == "head_dim";
      if (!is_needed && (value->is_null() || *value == false)) continue;
      fields[axis] = axis == "causal" ? Json("bottom_right") : Json(*value);
      try {
        Json{{axis, fields[axis]}}.get<Layer>();
      } catch (const InputError& error) {
        throw InputError(fmt::format("{}: {}", expanded(rule), error.what()));
      }
    }
    return fields.get_to(layer);
  }

  void read_part(const std::string& own, const std::string& shown, Model& model) {
    part_ = own;
    const Rule& rule = type_.rules.at("let").at("layers");
    const Value count = evaluate(rule);
    if (!count->is_number() || *count < 0 || *count > kMostLayers) {
      throw InputError(fmt::format("{}: {} is no number of layers up to {}", expanded(rule),
                                   clip(count->dump(), 40), kMostLayers));
    }
    layers_ = count->get<std::int64_t>();
    for (layer_ = 0; layer_ < layers_; ++layer_) {
      apply_conditions();
      const bool is_recurrent = holds_or("is_recurrent", false);
      recurrent_ += is_recurrent;
      if (!holds_or("attends", !is_recurrent)) continue;
      Layer layer = read_layer();
      layer.part = shown;
      layer.fixed_length = layer.fixed_length || shown == "vision";
      const auto same = std::ranges::find_if(model.layers, [&](const Layer& earlier) {
        layer.calls = earlier.calls;
        return earlier == layer;
      });
      layer.calls = same == model.layers.end() ? 1 : *same->calls + 1;
      (same == model.layers.end() ? model.layers.emplace_back() : *same) = layer;
    }
  }

  std::string name_;
  ModelType type_;
  Value config_;
  std::string architecture_;
  std::string part_;
  std::int64_t layer_ = 0;
  std::int64_t layers_ = 0;
  std::size_t recurrent_ = 0;
  mutable std::set<std::string> defaults_used_;
};

}  // namespace

std::variant<Model, NeedsTrace> read_natively(const std::string& type,
                                              const nlohmann::json& config) {
  Model model{.source = "read natively"};
  try {
    TypeReader(type, value_of(config)).read("", true, model);
  } catch (const Unhandled& unhandled) {
    return NeedsTrace{unhandled.what()};
  }
  if (model.layers.empty()) throw InputError("the model has no layer with softmax attention");
  return model;
}

Words own_classes(const nlohmann::json& config) {
  Words classes;
  if (!config.contains("auto_map") || !config["auto_map"].is_object()) return classes;
  for (const auto& [key, reference] : config["auto_map"].items()) {
    if (!key.starts_with("AutoModel") || !reference.is_string()) continue;
    const std::string path = reference;
    classes.push_back(path.substr(path.rfind('.') + 1));
  }
  return classes;
}

Words native_types() {
  Words names;
  for (const Node& entry : type_table().items) {
    if (!entry.key.starts_with('.') && !entry.find("refused")) names.push_back(entry.key);
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace sdpa
