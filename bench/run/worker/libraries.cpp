#include "bench/run/worker/libraries.h"

#include <filesystem>

#include "bench/device/host.h"

namespace sdpa {

std::vector<std::string> LoadedLibraries::take_new() {
  std::vector<std::string> paths;
  for (const std::filesystem::path& name : loaded_libraries()) {
    if (!seen_.insert(name).second) continue;
    std::error_code ignored;
    const std::filesystem::path path = std::filesystem::absolute(name, ignored);
    if (!std::filesystem::is_regular_file(path, ignored)) continue;
    const std::filesystem::path tidy = path.lexically_normal();
    paths.push_back(std::filesystem::equivalent(tidy, path, ignored) ? tidy : path);
  }
  return paths;
}

}  // namespace sdpa
