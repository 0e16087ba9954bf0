// The shared libraries of this process.
#pragma once

#include <set>
#include <string>
#include <vector>

namespace sdpa {

class LoadedLibraries {
 public:
  // Absolute paths, with links unresolved, so that one which is pointed elsewhere shows.
  std::vector<std::string> take_new();

 private:
  std::set<std::string> seen_;
};

}  // namespace sdpa
