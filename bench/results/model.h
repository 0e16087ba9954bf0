// A model's attention layers, as they were read.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "bench/base/text.h"
#include "bench/problem/axes.h"

namespace sdpa {

// The parts of a model with an encoder and a decoder.
inline constexpr const char* kEncoder = "encoder";
inline constexpr const char* kDecoder = "decoder";
inline constexpr const char* kCrossAttention = "cross-attention";

// One kind of layer.
struct Layer {
  Case geometry;                      // its dropout is that of training
  std::optional<std::int64_t> calls;  // how many such layers the model has
  std::string part;                   // such as "encoder", where the model has several
  std::int64_t latent_dim = 0;        // MLA's absorbed form, which has one key head
  std::int64_t latent_dim_v = 0;
  bool bias_per_head = false;  // its additive mask has a slice for each head
  bool fixed_length =
      false;  // an image or a sound gives its keys, and its rows unless it is cross-attention
  bool operator==(const Layer&) const = default;
};

struct Model {
  std::string name;
  std::string type;    // its model_type, if a file gave one
  std::string source;  // such as "preset" or "traced in transformers 5.27.1"
  std::vector<Layer> layers;
  Words left_out;  // such as "the vision tower"
  Words notes;     // sentences, such as which sizes were defaults
  bool operator==(const Model&) const = default;
};

// A layer is an object of the axes that it sets, `calls`, `part`, `latent`, `bias_per_head` and
// `fixed_length`.
// Reading also takes `seq`, and throws InputError.
void to_json(Json& json, const Layer& layer);
void from_json(const Json& json, Layer& layer);
void to_json(Json& json, const Model& model);
void from_json(const Json& json, Model& model);

}  // namespace sdpa
