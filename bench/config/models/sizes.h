// A key that a file lacks has its type's default. This keeps that from inventing a model.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "bench/base/text.h"

namespace sdpa {

// `keys` has each key that the model's type reads, with its default or null.

// Throws InputError if the config gives a size only under a name that its type does not read.
void refuse_foreign_sizes(const std::string& type, const nlohmann::json& config,
                          const nlohmann::json& keys);

// Throws InputError if the config gives neither heads nor layers.
void require_own_sizes(const std::string& type, const nlohmann::json& config,
                       const nlohmann::json& keys);

// Of the heads, layers, dims and window, those that have their default, as in "head_dim 128".
Words default_sizes(const nlohmann::json& config, const nlohmann::json& keys);

std::string note_of_defaults(const Words& defaults);

}  // namespace sdpa
