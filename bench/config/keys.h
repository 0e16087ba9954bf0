// The keys of a sweep that set something in a case, and how their values are read.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <string_view>
#include <vector>

#include "bench/config/draft.h"
#include "bench/config/node.h"

namespace sdpa {

// One value of a key, already checked.
using Choice = std::function<void(Draft&)>;

// A key with all the values that it sweeps.
struct Dimension {
  std::string key;
  std::vector<Choice> choices;
  std::size_t cases = 0;  // that they make: a model has one for each kind of layer
};

// A key that is shorthand for axes, or shapes them.
struct SweepKey {
  std::string_view name;
  std::string_view help;
};

std::span<const SweepKey> sweep_keys();

// Those, then the axes: the order in which they apply, so that seq_kv wins over seq over shape.
const std::vector<std::string_view>& case_keys();

// Reads each safetensors file once, so that equal values compare equal.
class KeyReader {
 public:
  // Paths start from `folder`.
  KeyReader(std::filesystem::path folder, ModelFinder& models)
      : folder_(std::move(folder)), models_(&models) {}

  // Without this, a mask_mod is refused.
  void allow_code() { allows_code_ = true; }

  Dimension read(const Node& entry);

 private:
  Choice read_choice(const std::string& key, const Node& value);

  std::filesystem::path folder_;
  bool allows_code_ = false;
  ModelFinder* models_;
  std::map<std::string, std::shared_ptr<const Case>> files_;
};

// The value of the flag for this key: commas separate the values that it sweeps.
Node parse_axis_flag(const std::string& key, const std::string& text, const std::string& flag);

}  // namespace sdpa
