#include "bench/config/project.h"

#include "bench/base/files.h"

namespace sdpa {

namespace fs = std::filesystem;

bool is_within(const fs::path& path, const fs::path& folder) {
  const fs::path rest = path.lexically_relative(folder);
  return !rest.empty() && *rest.begin() != "..";
}

bool is_python_environment(const fs::path& folder) {
  return is_there(folder / "pyvenv.cfg") || is_there(folder / "conda-meta");
}

fs::path holder_of(const fs::path& path, const ProjectCopy& copy) {
  if (is_within(path, library_folder())) return {};
  for (fs::path folder = path; folder.has_relative_path(); folder = folder.parent_path()) {
    if (folder == copy.folder || folder == copy.project || folder == copy.other) return folder;
    if (is_python_environment(folder)) break;
  }
  return {};
}

std::optional<fs::path> place_in(const ProjectCopy& copy, const fs::path& path) {
  // As it is written first: the project's build folder may be a link to another disk.
  const fs::path written = fs::absolute(path).lexically_normal();
  std::error_code ignored;
  for (const fs::path& spelling : {written, fs::weakly_canonical(written, ignored)}) {
    const fs::path holder = holder_of(spelling, copy);
    if (!holder.empty())
      return (copy.folder / spelling.lexically_relative(holder)).lexically_normal();
  }
  return std::nullopt;
}

}  // namespace sdpa
