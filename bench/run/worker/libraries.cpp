#include "bench/run/worker/libraries.h"

#include <link.h>

#include <filesystem>

namespace sdpa {

std::vector<std::string> LoadedLibraries::take_new() {
  std::vector<std::string> names;
  const auto collect = [](dl_phdr_info* library, std::size_t, void* list) {
    static_cast<std::vector<std::string>*>(list)->emplace_back(library->dlpi_name);
    return 0;
  };
  dl_iterate_phdr(collect, &names);
  std::vector<std::string> paths;
  for (const std::string& name : names) {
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
