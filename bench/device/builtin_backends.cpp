#include "bench/device/builtin_backends.h"

#include <fmt/core.h>

#include <cstdlib>
#include <set>

#include "bench/base/values.h"

namespace sdpa {
namespace {

constexpr std::string_view kRuntimeFolder = "cuda-";

}  // namespace

std::string chosen_cuda_runtime(const std::filesystem::path& libraries) {
  std::set<std::string> built;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(libraries / "backends", ignored)) {
    const std::string name = entry.path().filename();
    if (name.starts_with(kRuntimeFolder)) built.insert(name.substr(kRuntimeFolder.size()));
  }
  const char* asked = std::getenv("SDPA_CUDA_RUNTIME");
  if (asked != nullptr && built.contains(asked)) return asked;
  return built.empty() ? "" : *built.begin();
}

std::filesystem::path builtin_backend_file(const std::filesystem::path& libraries, bool cuda,
                                           const std::string& name) {
  if (!cuda) return libraries / "backends/cpu" / (name + ".so");
  const std::string runtime = chosen_cuda_runtime(libraries);
  const std::string folder = runtime.empty() ? "cuda" : std::string(kRuntimeFolder) + runtime;
  return libraries / "backends" / folder / (name + ".so");
}

std::vector<std::string> nvidia_folders() {
  const char* value = std::getenv("SDPA_NVIDIA_PATH");
  std::vector<std::string> folders = split(value != nullptr ? value : "", ":");
  std::erase_if(folders, [](const std::string& folder) { return !folder.starts_with('/'); });
  return folders;
}

bool needs_nvidia_folders(const std::filesystem::path& libraries,
                          const std::filesystem::path& file) {
  const std::filesystem::path folder = file.parent_path();
  return folder.parent_path() == libraries / "backends" &&
         folder.filename().native().starts_with(kRuntimeFolder);
}

std::string cure_for_cuda_load(const std::filesystem::path& libraries, const std::string& name) {
  const std::string runtime = chosen_cuda_runtime(libraries);
  if (runtime.empty()) return "";
  const std::string major = runtime.substr(0, runtime.find('.'));
  return fmt::format(
      "; pip install 'sdpa-bench[cu{}]' brings NVIDIA's libraries{}", major,
      name == "cudnn" ? fmt::format(", and cuDNN 9.14 or later is nvidia-cudnn-cu{}", major) : "");
}

}  // namespace sdpa
