// Finds a model by a preset's name, a path or the name of a repository on the Hugging Face Hub.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "bench/config/models/file.h"

namespace sdpa {

// The models of one command. Each is read once, so that equal values compare equal.
class ModelFinder {
 public:
  explicit ModelFinder(ModelAccess access) : access_(std::move(access)) {}

  // Throws InputError. A path starts from `folder`.
  std::shared_ptr<const Model> find(const std::string& name, const std::filesystem::path& folder);

  // Models that share a name get as much of their path or repository as tells them apart.
  void make_names_distinct();

 private:
  ModelAccess access_;
  // By a preset's name, ORG/NAME@REVISION or an absolute path.
  std::map<std::filesystem::path, std::shared_ptr<Model>> models_;
};

std::vector<std::string> preset_names();

}  // namespace sdpa
