#include "bench/device/cuda/cupti.h"

#include <cupti_version.h>
#include <dlfcn.h>
#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "bench/device/cuda/library.h"
#include "bench/device/cuda/toolkit.h"
#include "bench/device/driver.h"
#include "bench/device/host.h"

namespace sdpa::cuda {
namespace {

// Every CUPTI of this toolkit and of later ones has the range profiler.
constexpr int kToolkitThatCounts = 12080;

struct Release {
  int major = 0;
  std::string text;
};

// From 13.0 on the API's version is the toolkit's, as 130100. Before, it was a serial number, which
// 11.8, 12.0 and 12.1 share. Some releases tell it only once they have a driver that suits them.
Release release_of(const Library& library) {
  std::uint32_t number = 0;
  if (SDPA_FROM(library, cuptiGetVersion)(&number) != CUPTI_SUCCESS) number = 0;
  const auto api = static_cast<int>(number);
  if (api >= 130000) return {api / 10000, fmt::format("{}.{}", api / 10000, api / 100 % 100)};
  if (api >= 20) return {12, fmt::format("12.{}", std::min(api - 18, 9))};
  const std::string path = library.path();
  const std::size_t suffix = path.rfind(".so.");
  const auto major = static_cast<int>(
      suffix == std::string::npos ? 0 : leading_integer(path.substr(suffix + 4)).value_or(0));
  return {major, major == 12 && api != 0 ? "12.0 or 12.1" : std::to_string(major)};
}

struct Cupti {
  Library library;
  Release release = release_of(library);

  std::string name() const { return fmt::format("{} ({})", release.text, library.path()); }
};

std::optional<Cupti> cupti;

std::string explain(CUptiResult status, const char* what) {
  switch (status) {
    case CUPTI_ERROR_INSUFFICIENT_PRIVILEGES:
      return "the driver forbids this user the GPU's counters: run as root (in a container, with "
             "--cap-add SYS_ADMIN), or load the nvidia module with "
             "NVreg_RestrictProfilingToAdminUsers=0";
    case CUPTI_ERROR_VIRTUALIZED_DEVICE_INSUFFICIENT_PRIVILEGES:
      return "profiling is switched off for this virtual GPU: its host must allow it";
    case CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED:
      return "CUPTI is taken by another tool, such as nsys or ncu";
    case CUPTI_ERROR_HARDWARE_BUSY:
      return "another program holds the GPU's counters; if it is DCGM, run 'dcgmi profile --pause'";
    default:
      const char* text = nullptr;
      SDPA_CUPTI_FUNCTION(cuptiGetResultString)(status, &text);
      return fmt::format("{}: {} (CUPTI error {})", what, text != nullptr ? text : "unknown",
                         static_cast<int>(status));
  }
}

}  // namespace

CuptiError::CuptiError(CUptiResult status, const char* what)
    : std::runtime_error(explain(status, what)) {}

std::string load_cupti(int driver_version, bool for_counters) {
  if (!cupti) {
    const bool needs_own = for_counters && toolkit_version() < kToolkitThatCounts;
    const ToolkitPart part{"libcupti", "cuda_cupti", needs_own ? own_cupti() : ""};
    cupti = Cupti{load_toolkit_part(part, driver_version)};
  }
  const int major = cupti->release.major;
  if (major < kOldestMajor || major > kNewestMajor) {
    throw CuptiError(fmt::format("this process has CUPTI {}, and sdpa-bench needs {} or {}",
                                 cupti->name(), kOldestMajor, kNewestMajor));
  }
  if (major > driver_version / 1000) {
    throw CuptiError(fmt::format("this process has CUPTI {}, which a driver for CUDA {} cannot run",
                                 cupti->name(), cuda_version_text(driver_version)));
  }
  return cupti->release.text;
}

void require_range_profiler() {
  if (cupti.value().library.find("cuptiRangeProfilerEnable") != nullptr) return;
  throw CuptiError(fmt::format(
      "CUPTI {} has no range profiler: counting needs 12.6 Update 2 or later, and a Python backend "
      "uses its framework's",
      cupti->name()));
}

void* cupti_function(const char* name) {
  void* own = cupti.value().library.find(name);
  if (own == nullptr) throw CuptiError(fmt::format("CUPTI {} has no {}", cupti->name(), name));
  // As with a library that is linked, one that comes before it may stand in for a function.
  void* earlier = dlsym(RTLD_DEFAULT, name);
  return earlier != nullptr ? earlier : own;
}

}  // namespace sdpa::cuda
