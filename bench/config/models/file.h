// A model from a Hugging Face config.json: read natively, traced, or described by hand.
#pragma once

#include <filesystem>
#include <string>

#include "bench/results/model.h"

namespace sdpa {

struct ModelAccess {
  std::string python;  // empty for the one on PATH
  bool may_run_remote_code = false;
};

// These throw InputError, and leave the name empty.
Model read_model_file(const std::filesystem::path& file, const ModelAccess& access);
Model read_hub_model(const std::string& repository, const std::string& revision,
                     const ModelAccess& access);

}  // namespace sdpa
