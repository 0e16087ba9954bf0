// Whether this process has a GPU, and a driver that can serve it. Needs no CUDA header or library.
#pragma once

#include <optional>
#include <stdexcept>
#include <string>

namespace sdpa {

// There is no such GPU for this process. Any other error stands for one that cannot be used.
class NoGpu : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Loads and starts the driver. Throws NoGpu, or an error with the cause and the cure.
void start_driver();

// "12.2" for 12020.
std::string cuda_version_text(int version);

struct GpuSign {
  std::string where;  // a device file, or a PCI address
  std::string cure;   // where Linux shows what is wrong, or empty
};

// What Linux shows of an NVIDIA GPU that is meant for this process. One that a container or a job
// was not given is not. `root` is the folder that holds dev and sys.
std::optional<GpuSign> find_gpu_sign(const std::string& root);

}  // namespace sdpa
