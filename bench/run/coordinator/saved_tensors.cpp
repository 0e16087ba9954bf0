#include "bench/run/coordinator/saved_tensors.h"

#include <fmt/format.h>

#include "bench/base/errors.h"
#include "bench/base/files.h"
#include "bench/results/format.h"
#include "bench/tensor/safetensors.h"

namespace sdpa {
namespace {

namespace fs = std::filesystem;

// The files that the folder's run has saved: those that say so, and those that its results list.
std::set<fs::path> saved_tensors(const fs::path& folder) {
  if (!is_there(folder / "tensors")) return {};
  std::set<fs::path> listed;
  if (is_there(folder / "results.json") && !fs::is_empty(folder / "results.json")) {
    for (const Result& result : read_run(folder).results) listed.insert(folder / result.tensors);
  }
  std::set<fs::path> files;
  for (const fs::path& of_case : entries_of(folder / "tensors")) {
    for (const fs::path& file : entries_of(of_case)) {
      if (listed.contains(file) || was_written_here(file)) files.insert(file);
    }
  }
  return files;
}

}  // namespace

std::string tensors_file(const std::string& id, const std::string& backend) {
  return fmt::format("tensors/{}/{}.safetensors", file_name_for(id), file_name_for(backend));
}

void require_no_tensors_lost(const fs::path& folder, const Words& names,
                             const std::set<std::string>& inputs) {
  if (names.empty() && inputs.empty()) return;
  const std::set<fs::path> saved = saved_tensors(folder);
  for (const std::string& name : names) {
    const fs::path file = folder / name;
    for (const fs::path& parent : {folder / "tensors", file.parent_path()}) {
      if (is_there(parent) && !fs::is_directory(parent))
        throw InputError(foreign_file_text(parent));
    }
    if (is_there(file) && !saved.contains(file) && !was_written_here(file))
      throw InputError(foreign_file_text(file));
  }
  for (const fs::path& file : saved) {
    for (const std::string& input : inputs) {
      if (!fs::equivalent(file, input)) continue;
      throw InputError(fmt::format(
          "the inputs {} belong to the run that would be replaced; choose another --out", input));
    }
  }
}

void remove_saved_tensors(const fs::path& folder, const Run& next) {
  std::set<fs::path> tensors = saved_tensors(folder);
  for (const Result& result : next.results) tensors.erase(folder / result.tensors);
  for (const fs::path& file : tensors) {
    fs::remove(file);
    remove_if_empty(file.parent_path());
    remove_if_empty(folder / "tensors");
  }
}

}  // namespace sdpa
