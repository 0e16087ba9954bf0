// Where the built-in native backends are. A wheel has CUDA's once for each toolkit, in folders such
// as backends/cuda-12.8, and python/sdpa_bench/installation.py chooses through two variables.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace sdpa {

// The toolkit that SDPA_CUDA_RUNTIME names, or else the oldest, which every driver can run. Empty
// unless the program's `libraries` are those of such a wheel.
std::string chosen_cuda_runtime(const std::filesystem::path& libraries);

std::filesystem::path builtin_backend_file(const std::filesystem::path& libraries, bool cuda,
                                           const std::string& name);

// The folders of NVIDIA's wheels, from SDPA_NVIDIA_PATH.
std::vector<std::string> nvidia_folders();

// Whether the file is a built-in backend that was built elsewhere, and so needs those folders.
bool needs_nvidia_folders(const std::filesystem::path& libraries,
                          const std::filesystem::path& file);

// What to add to the error of a built-in CUDA backend that does not load. It may be empty.
std::string cure_for_cuda_load(const std::filesystem::path& libraries, const std::string& name);

}  // namespace sdpa
