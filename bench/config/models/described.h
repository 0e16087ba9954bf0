// Reads a config.json without a model_type: a description by hand, in Hugging Face's key names.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <vector>

#include "bench/results/model.h"

namespace sdpa {

// Throws InputError, naming the key.
std::vector<Layer> read_described(const nlohmann::json& config);

}  // namespace sdpa
