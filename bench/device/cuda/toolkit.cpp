#include "bench/device/cuda/toolkit.h"

#include <fmt/core.h>

#include "bench/device/driver.h"

namespace sdpa::cuda {

int toolkit_version() { return SDPA_TOOLKIT_VERSION; }

std::string why_no_native_backends(int driver_version) {
  constexpr const char* kCure =
      "tools/build on this host installs a toolkit that fits; to build elsewhere, name one in "
      "SDPA_CUDA";
  if (toolkit_version() == 0) {
    return fmt::format("built without a CUDA toolkit ({}); {}", SDPA_NO_TOOLKIT, kCure);
  }
  if (toolkit_version() / 1000 <= driver_version / 1000) return "";
  return fmt::format("built for CUDA {}, which a driver for CUDA {} cannot run; {}",
                     cuda_version_text(toolkit_version()), cuda_version_text(driver_version),
                     kCure);
}

std::string own_cupti() { return SDPA_OWN_CUPTI; }

}  // namespace sdpa::cuda
