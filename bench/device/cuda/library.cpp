#include "bench/device/cuda/library.h"

#include <dlfcn.h>
#include <fmt/core.h>
#include <link.h>

#include <algorithm>
#include <filesystem>
#include <stdexcept>
#include <vector>

#include "bench/device/builtin_backends.h"
#include "bench/device/cuda/toolkit.h"
#include "bench/device/host.h"

namespace sdpa::cuda {
namespace {

namespace fs = std::filesystem;

// Wheels that bundle a library put a hash after its stem.
std::vector<fs::path> loaded(const std::string& stem) {
  std::vector<fs::path> paths = loaded_libraries();
  std::erase_if(paths, [&](const fs::path& path) {
    const std::string name = path.filename();
    return !name.starts_with(stem + ".so") && !name.starts_with(stem + "-");
  });
  return paths;
}

// The wheels for CUDA 12 have a folder each, as nvidia/cuda_runtime/lib. Later ones share one.
std::vector<fs::path> in_wheels_of_runtime(const ToolkitPart& part) {
  std::vector<fs::path> paths;
  for (const fs::path& runtime : loaded("libcudart")) {
    const fs::path folder = runtime.lexically_normal().parent_path();
    const fs::path wheels = folder.parent_path().parent_path();
    if (wheels.filename() != "nvidia") continue;
    const std::string name = part.stem + ".so" + runtime.extension().string();
    paths.insert(paths.end(), {folder / name, wheels / part.wheel / "lib" / name});
  }
  return paths;
}

std::vector<fs::path> by_name(const ToolkitPart& part, int driver_version) {
  std::vector<fs::path> names;
  for (const int major : {toolkit_version() / 1000, kNewestMajor, kOldestMajor}) {
    const fs::path name = fmt::format("{}.so.{}", part.stem, major);
    const bool fits = major >= kOldestMajor && major <= driver_version / 1000;
    if (fits && std::ranges::count(names, name) == 0) names.push_back(name);
  }
  return names;
}

}  // namespace

Library::Library(const std::string& name) : handle_(dlopen(name.c_str(), RTLD_NOW)) {
  if (handle_ == nullptr) throw std::runtime_error(dlerror());
}

std::string Library::path() const {
  link_map* map = nullptr;
  if (dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&map)) != 0) {
    throw std::runtime_error(dlerror());
  }
  return fs::path(map->l_name).lexically_normal();
}

void* Library::find(const char* name) const { return dlsym(handle_, name); }

void* Library::require(const char* name) const {
  void* symbol = find(name);
  if (symbol == nullptr) throw std::runtime_error(fmt::format("{} has no {}", path(), name));
  return symbol;
}

Library load_toolkit_part(const ToolkitPart& part, int driver_version) {
  if (const auto paths = loaded(part.stem); !paths.empty()) return Library(paths.front());
  std::vector<fs::path> candidates = in_wheels_of_runtime(part);
  if (!part.preferred.empty()) candidates.emplace_back(part.preferred);
  for (const fs::path& name : by_name(part, driver_version)) {
    candidates.push_back(name);
    for (const std::string& folder : nvidia_folders()) {
      if (fs::exists(folder / name)) candidates.push_back(folder / name);
    }
  }
  std::string failure;
  for (const fs::path& candidate : candidates) {
    try {
      return Library(candidate);
    } catch (const std::runtime_error& error) {
      failure = error.what();
    }
  }
  throw std::runtime_error(fmt::format(
      "there is no {} that this driver can run ({}); {}, or put its folder in LD_LIBRARY_PATH",
      part.stem, failure, how_to_get_libraries(driver_version)));
}

}  // namespace sdpa::cuda
