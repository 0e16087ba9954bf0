// Reads a config.json without a model_type: a description by hand, in Hugging Face's key names.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "bench/results/model.h"

namespace sdpa {

// Throws InputError, naming the key.
Model read_described(const nlohmann::json& config);

}  // namespace sdpa
