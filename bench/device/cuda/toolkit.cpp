#include "bench/device/cuda/toolkit.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include <algorithm>

#include "bench/device/builtin_backends.h"
#include "bench/device/driver.h"

namespace sdpa::cuda {
namespace {

constexpr bool kIsWheel = SDPA_WHEEL != 0;

// This module is devices/cuda.so there.
std::filesystem::path libraries_beside_module() {
  Dl_info module{};
  if (dladdr(reinterpret_cast<void*>(&libraries_beside_module), &module) == 0) return {};
  return std::filesystem::path(module.dli_fname).parent_path().parent_path();
}

}  // namespace

int toolkit_version() {
  const std::string runtime = chosen_cuda_runtime(libraries_beside_module());
  if (runtime.empty()) return SDPA_TOOLKIT_VERSION;
  return 1000 * std::stoi(runtime) + 10 * std::stoi(runtime.substr(runtime.find('.') + 1));
}

std::string why_no_native_backends(int driver_version) {
  constexpr const char* kCure =
      kIsWheel ? "install the wheel for CUDA 12 and 13 and leave SDPA_CUDA_RUNTIME unset, or "
                 "install from source again on this host, with pip's --no-cache-dir"
               : "tools/build on this host installs a toolkit that fits; to build elsewhere, name "
                 "one in "
                 "SDPA_CUDA";
  if (toolkit_version() == 0) {
    return fmt::format("built without a CUDA toolkit ({}); {}", SDPA_NO_TOOLKIT, kCure);
  }
  if (toolkit_version() / 1000 <= driver_version / 1000) return "";
  return fmt::format("built for CUDA {}, which a driver for CUDA {} cannot run; {}",
                     cuda_version_text(toolkit_version()), cuda_version_text(driver_version),
                     kCure);
}

std::string how_to_get_libraries(int driver_version) {
  if (!kIsWheel) return "run tools/build on this host";
  return fmt::format("pip install 'sdpa-bench[cu{}]'",
                     std::min(driver_version / 1000, kNewestMajor));
}

std::string own_cupti() { return SDPA_OWN_CUPTI; }

}  // namespace sdpa::cuda
