#include "bench/device/driver.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <vector>

#include "bench/device/host.h"

namespace sdpa {
namespace {

constexpr int kOldestDriver = 12020;

// Values of CUresult.
constexpr int kStubLibrary = 34;
constexpr int kNoDevice = 100;
constexpr int kSystemNotReady = 802;
constexpr int kDriverMismatch = 803;
constexpr int kCompatNotSupported = 804;

std::vector<std::filesystem::path> entries_of(const std::string& folder) {
  std::error_code ignored;
  std::vector<std::filesystem::path> paths(std::filesystem::directory_iterator(folder, ignored),
                                           {});
  std::ranges::sort(paths);
  return paths;
}

bool is_container(const std::string& root) {
  std::error_code ignored;
  const auto has_file = [&](const char* name) {
    return std::filesystem::exists(root + name, ignored);
  };
  const auto has_variable = [](const char* name) { return std::getenv(name) != nullptr; };
  return std::ranges::any_of(std::array{"/.dockerenv", "/run/.containerenv", "/.singularity.d",
                                        "/run/systemd/container"},
                             has_file) ||
         std::ranges::any_of(std::array{"container", "KUBERNETES_SERVICE_HOST"}, has_variable);
}

std::optional<GpuSign> sign_in_device_files(const std::vector<std::filesystem::path>& files) {
  for (const auto& path : files) {
    const int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
    if (file >= 0) close(file);
    if (file < 0 && errno == EPERM) continue;  // a cgroup keeps it for another job
    const bool forbidden = file < 0 && errno == EACCES;
    return GpuSign{path, forbidden ? "this user may not open it: join the group that owns it" : ""};
  }
  return std::nullopt;
}

std::optional<GpuSign> sign_on_the_bus(const std::string& root) {
  for (const auto& device : entries_of(root + "/sys/bus/pci/devices")) {
    std::error_code ignored;
    const std::string driver = std::filesystem::read_symlink(device / "driver", ignored).filename();
    const bool is_gpu = first_line(device / "vendor") == "0x10de" &&
                        first_line(device / "class").starts_with("0x03");
    if (!is_gpu || driver == "vfio-pci") continue;  // that one is a virtual machine's
    return GpuSign{"PCI " + device.filename().string(),
                   driver == "nvidia"
                       ? ""
                       : "NVIDIA's kernel module does not drive it: install NVIDIA's "
                         "driver, 535 or later, and reboot"};
  }
  return std::nullopt;
}

// For a failure that is the same with and without a GPU.
[[noreturn]] void fail_by_signs(const std::string& cause, const std::string& cure) {
  const auto sign = find_gpu_sign("");
  if (!sign) throw NoGpu(cause);
  throw std::runtime_error(fmt::format("there is a GPU at {}, but {}; {}", sign->where, cause,
                                       sign->cure.empty() ? cure : sign->cure));
}

void require_started(int status) {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  switch (status) {
    case 0:
      return;
    case kStubLibrary:
      fail_by_signs("libcuda.so.1 is a toolkit's stub, not a driver",
                    "take the folder 'stubs' out of LD_LIBRARY_PATH");
    case kNoDevice:
      fail_by_signs("the NVIDIA driver finds no GPU",
                    visible != nullptr
                        ? fmt::format("correct CUDA_VISIBLE_DEVICES, which is '{}'", visible)
                        : "see what 'nvidia-smi' says");
    case kSystemNotReady:
      throw std::runtime_error(
          "the NVIDIA driver says that the system is not ready; start the service "
          "nvidia-fabricmanager, in the driver's version");
    case kDriverMismatch:
      throw std::runtime_error(
          "libcuda.so.1 and NVIDIA's kernel module are of different versions; reboot after a "
          "driver's update, or take another driver's folder out of LD_LIBRARY_PATH");
    case kCompatNotSupported:
      throw std::runtime_error(
          "libcuda.so.1 is from a forward-compatibility package, which this GPU does not support; "
          "remove cuda-compat, or take its folder out of LD_LIBRARY_PATH");
    default:
      fail_by_signs(fmt::format("the NVIDIA driver does not start (CUDA error {})", status),
                    "see what 'nvidia-smi' says, and load the module nvidia_uvm or reboot");
  }
}

// The two usual ways to ask for no GPU, and Slurm's.
bool are_gpus_hidden() {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible == nullptr) return false;
  const std::string_view text = visible;
  return text.empty() || text == "-1" || text == "NoDevFiles";
}

}  // namespace

std::string cuda_version_text(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

std::optional<GpuSign> find_gpu_sign(const std::string& root) {
  std::vector<std::filesystem::path> files = entries_of(root + "/dev");
  std::erase_if(files, [](const std::filesystem::path& path) {
    const std::string name = path.filename();
    return !name.starts_with("nvidia") || !leading_integer(name.substr(6));
  });
  if (!files.empty()) return sign_in_device_files(files);
  // A container sees its host's whole bus.
  return is_container(root) ? std::nullopt : sign_on_the_bus(root);
}

// The library is never unloaded: it keeps threads until the exit.
void start_driver() {
  if (are_gpus_hidden()) throw NoGpu("CUDA_VISIBLE_DEVICES hides every GPU");
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  void* start = library != nullptr ? dlsym(library, "cuInit") : nullptr;
  void* get_version = start != nullptr ? dlsym(library, "cuDriverGetVersion") : nullptr;
  if (get_version == nullptr) {
    fail_by_signs(fmt::format("no NVIDIA driver can be loaded ({})", dlerror()),
                  "install the driver's libraries, or start the container with NVIDIA's runtime");
  }
  require_started(reinterpret_cast<int (*)(unsigned)>(start)(0));
  int version = 0;
  if (reinterpret_cast<int (*)(int*)>(get_version)(&version) != 0 || version < kOldestDriver) {
    throw std::runtime_error(fmt::format(
        "the NVIDIA driver serves CUDA {}, and sdpa-bench needs {}; install driver 535 or later",
        cuda_version_text(version), cuda_version_text(kOldestDriver)));
  }
}

}  // namespace sdpa
