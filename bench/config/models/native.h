// Reads a config.json by its model_type's entry in types.yaml.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <variant>

#include "bench/results/model.h"

namespace sdpa {

inline constexpr const char* kByHand =
    "To describe a model by hand, use --heads, --kv-heads, --head-dim, --head-dim-v, --causal, "
    "--window, --attention-chunk, --topk, --alibi, --scale, --softcap, --sinks and --calls";

// Why only the model's code can tell, as in "its type is not read natively".
struct NeedsTrace {
  std::string reason;
};

// Throws InputError for a bad value, and for attention that the axes cannot express.
std::variant<Model, NeedsTrace> read_natively(const std::string& type,
                                              const nlohmann::json& config);

// The models that the config's auto_map names.
Words own_classes(const nlohmann::json& config);

Words native_types();

}  // namespace sdpa
