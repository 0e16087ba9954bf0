// Configs and the flags that override them, checked and expanded into cases.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "bench/config/arguments.h"
#include "bench/config/model.h"
#include "bench/config/plan.h"

namespace sdpa {

// The part of a plan that needs no device. Throws InputError, with file, line and key.
Plan read_configs(const Arguments& arguments);

// The same for one config that is already in memory.
Plan read_config_text(std::string_view yaml, const std::string& name,
                      const Arguments& arguments = {});

ModelAccess model_access_of(const Arguments& arguments);

inline constexpr std::array<std::string_view, 9> kConfigKeys{
    "name", "label", "device", "baseline", "backends", "expect", "measure", "defaults", "sweeps"};

}  // namespace sdpa
