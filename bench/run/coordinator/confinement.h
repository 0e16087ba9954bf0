// Keeps a worker to one copy of the user's project. If both sides of a gate ran the same code, it
// would pass whatever had changed.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "bench/results/run.h"

namespace sdpa {

class Confinement {
 public:
  explicit Confinement(const BackendInfo& backend);

  // The copy's version of the current folder.
  std::filesystem::path working_folder() const;
  // Points the search paths at the copy. python/sdpa_bench/confinement.py does so for imports.
  void redirect(Facts& variables) const;
  // Throws InputError for a loaded file in whose place the copy's own should have run.
  void require_own(const std::filesystem::path& file) const;

 private:
  bool displaces_a_library(const std::filesystem::path& file) const;

  std::string backend_;
  ProjectCopy copy_;
  std::multimap<std::string, std::filesystem::path> libraries_;  // of the copy, by file name
};

}  // namespace sdpa
