// Finds a model by a preset's name, a path or the name of a repository on the Hugging Face Hub.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "bench/config/models/file.h"

namespace sdpa {

// Throws InputError. A path starts from `folder`.
Model find_model(const std::string& name, const std::filesystem::path& folder,
                 const ModelAccess& access);

std::vector<std::string> preset_names();

}  // namespace sdpa
