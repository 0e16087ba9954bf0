#include "bench/run/coordinator/own_code.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "bench/base/files.h"
#include "bench/base/values.h"

namespace sdpa {
namespace {

namespace fs = std::filesystem;

// Parts of a path: a hidden folder, an installed package, and the cache of torch.compile.
constexpr std::array kNotOwn{"/.", "-packages/", "/torchinductor_"};

// One folder may lie within another, so the shortest name counts.
std::string name_along(const fs::path& file, std::vector<fs::path> folders, const char* variable) {
  const char* value = std::getenv(variable);
  if (!value) return "";
  for (const std::string& entry : split(value, ":")) folders.push_back(fs::current_path() / entry);
  std::error_code ignored;
  std::string shortest;
  for (const fs::path& folder : folders) {
    const fs::path name = file.lexically_relative(folder.lexically_normal());
    if (name.empty() || *name.begin() == "..") continue;
    const auto first = std::ranges::find_if(
        folders, [&](const fs::path& other) { return fs::exists(other / name, ignored); });
    if (first == folders.end() || *first != folder) continue;
    if (shortest.empty() || name.native().size() < shortest.size()) shortest = name;
  }
  return shortest;
}

}  // namespace

std::vector<std::string> own_libraries(std::vector<std::string> libraries, const fs::path& folder,
                                       pid_t process) {
  if (libraries.empty()) return {};
  std::error_code ignored;
  const std::string start = fs::canonical(folder, ignored) / "";
  const fs::path program = fs::read_symlink(fmt::format("/proc/{}/exe", process), ignored);
  const std::array<std::string, 5> system{"/usr/", "/lib", "/opt/", library_folder() / "",
                                          program.parent_path().parent_path() / "lib/"};
  const auto is_own = [&](const std::string& path) {
    const auto is_below = [&](const std::string& top) { return path.starts_with(top); };
    if (!is_below(start) && std::ranges::any_of(system, is_below)) return false;
    const std::size_t from = is_below(start) ? start.size() - 1 : 0;
    return std::ranges::none_of(kNotOwn,
                                [&](auto part) { return path.find(part, from) != path.npos; });
  };
  std::erase_if(libraries, [&](const std::string& path) {
    // These name a descriptor of the worker's, which is another file here.
    if (path.starts_with("/proc/") || path.starts_with("/dev/fd/")) return true;
    return !is_own(path) && !is_own(fs::canonical(path, ignored));
  });
  return libraries;
}

std::string searched_name(const fs::path& file, const fs::path& folder) {
  const std::string library = name_along(file, {}, "LD_LIBRARY_PATH");
  return library == file.filename() ? library : name_along(file, {folder}, "PYTHONPATH");
}

}  // namespace sdpa
