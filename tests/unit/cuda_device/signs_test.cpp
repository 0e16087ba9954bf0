// What Linux shows of a GPU, on made-up machines.
#include <gmock/gmock.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "bench/device/driver.h"

namespace sdpa {
namespace {

namespace fs = std::filesystem;

class GpuSigns : public testing::Test {
 protected:
  GpuSigns() {
    unsetenv("container");
    unsetenv("KUBERNETES_SERVICE_HOST");
  }
  ~GpuSigns() override { fs::remove_all(root_); }

  void write(const fs::path& name, const std::string& text = "") const {
    fs::create_directories((root_ / name).parent_path());
    std::ofstream(root_ / name) << text << "\n";
  }

  void plug(const std::string& address, const char* vendor, const char* kind,
            const std::string& driver) const {
    const fs::path device = "sys/bus/pci/devices/" + address;
    write(device / "vendor", vendor);
    write(device / "class", kind);
    if (!driver.empty()) fs::create_symlink("../drivers/" + driver, root_ / device / "driver");
  }

  std::string where() const { return find_gpu_sign(root_).value_or(GpuSign{"nowhere"}).where; }

  fs::path root_ = fs::temp_directory_path() / ("gpu-signs-" + std::to_string(getpid()));
};

TEST_F(GpuSigns, AreNotOtherDevicesNorAVirtualMachinesGpu) {
  write("dev/nvidiactl");
  write("dev/nvidia-uvm");
  plug("0000:01:00.0", "0x1002", "0x030000", "amdgpu");
  plug("0000:02:00.0", "0x10de", "0x060400", "pcieport");
  plug("0000:03:00.0", "0x10de", "0x030200", "vfio-pci");
  EXPECT_EQ(where(), "nowhere");
}

TEST_F(GpuSigns, AGpuOnTheBusWithoutNvidiasModuleHasACure) {
  plug("0000:18:00.0", "0x10de", "0x030200", "nouveau");
  EXPECT_EQ(where(), "PCI 0000:18:00.0");
  EXPECT_THAT(find_gpu_sign(root_).value().cure, testing::HasSubstr("install NVIDIA's driver"));
}

TEST_F(GpuSigns, AContainerHasOnlyTheGpusWhoseFilesItWasGiven) {
  plug("0000:18:00.0", "0x10de", "0x030200", "nvidia");
  EXPECT_EQ(where(), "PCI 0000:18:00.0");
  write(".dockerenv");
  EXPECT_EQ(where(), "nowhere");
  write("dev/nvidia3");
  EXPECT_EQ(where(), root_ / "dev/nvidia3");
}

}  // namespace
}  // namespace sdpa
