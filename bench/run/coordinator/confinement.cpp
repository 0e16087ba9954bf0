#include "bench/run/coordinator/confinement.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>
#include <vector>

#include "bench/base/errors.h"
#include "bench/base/files.h"
#include "bench/config/project.h"
#include "bench/results/pairing.h"

namespace sdpa {
namespace {

namespace fs = std::filesystem;

// An empty entry means the current folder, which the worker does not share.
std::string search_path_in(const ProjectCopy& copy, const std::string& search_path) {
  std::vector<std::string> entries;
  for (const auto part : std::views::split(search_path, ':')) {
    const std::string entry(part.begin(), part.end());
    const fs::path folder = fs::current_path() / entry;
    entries.push_back(entry.starts_with('$') ? entry
                                             : place_in(copy, folder).value_or(folder).string());
  }
  return fmt::to_string(fmt::join(entries, ":"));
}

}  // namespace

Confinement::Confinement(const BackendInfo& backend)
    : backend_(backend.name), copy_(backend.copy.value()) {
  fs::recursive_directory_iterator entry(copy_.folder,
                                         fs::directory_options::skip_permission_denied);
  for (; entry != fs::recursive_directory_iterator(); ++entry) {
    const fs::path& path = entry->path();
    const std::string name = path.filename();
    std::error_code ignored;
    if (entry->is_directory(ignored)) {
      if (name == ".git" || holder_of(path, copy_) != copy_.folder)
        entry.disable_recursion_pending();
    } else if ((name.ends_with(".so") || name.find(".so.") != name.npos) &&
               entry->is_regular_file(ignored)) {
      libraries_.emplace(name, path);
    }
  }
}

fs::path Confinement::working_folder() const {
  const auto place = place_in(copy_, fs::current_path());
  return place && fs::is_directory(*place) ? *place : copy_.folder;
}

void Confinement::redirect(Facts& variables) const {
  for (const char* name : {"LD_LIBRARY_PATH", "PYTHONPATH"}) {
    if (variables.contains(name)) variables[name] = search_path_in(copy_, variables[name]);
  }
  variables["PWD"] = working_folder();
  variables["SDPA_PROJECT"] = copy_.project;
  variables["SDPA_PROJECT_COPY"] = copy_.folder;
  variables["SDPA_PROJECT_SIDE"] = backend_.ends_with(kBaseSuffix) ? "old" : "new";
  // PyTorch keeps an extension by its name alone, so the sides would load each other's.
  if (copy_.folder != copy_.project)
    variables["TORCH_EXTENSIONS_DIR"] = copy_.folder / ".torch_extensions";
}

// As after `make install`. The system's and installed packages' may share a name by chance.
bool Confinement::displaces_a_library(const fs::path& file) const {
  const std::string& path = file.native();
  if (path.starts_with("/lib") || path.starts_with("/usr/lib") ||
      path.find("-packages/") != path.npos || is_within(file, library_folder()))
    return false;
  const auto [first, last] = libraries_.equal_range(file.filename());
  return first != last && std::none_of(first, last, [&](const auto& own) {
           return file_digest(own.second) == file_digest(file);
         });
}

void Confinement::require_own(const fs::path& file) const {
  std::error_code gone;
  const fs::path real = fs::canonical(file, gone);
  const fs::path holder = holder_of(gone ? file : real, copy_);
  if (holder == copy_.folder || (holder.empty() && (gone || !displaces_a_library(file)))) return;
  throw InputError(fmt::format(
      "backend {} loaded {}, but its version of the project is in {}, so the run would not measure "
      "that version. Make it find its files relative to itself, as by $ORIGIN or __file__",
      backend_, (holder.empty() || gone ? file : real).string(), copy_.folder.string()));
}

}  // namespace sdpa
