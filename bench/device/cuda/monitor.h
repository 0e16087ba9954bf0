// What NVML says of a GPU. It only reads. What a GPU or its driver does not offer is left empty.
#pragma once

#include <nvml.h>

#include <optional>
#include <string>
#include <vector>

#include "bench/device/cuda/library.h"
#include "bench/device/device.h"

namespace sdpa::cuda {

class Monitor {
 public:
  explicit Monitor(const std::string& bus_id);
  Monitor(const Monitor&) = delete;
  Monitor& operator=(const Monitor&) = delete;
  ~Monitor();

  Facts describe() const;
  std::optional<double> clock_mhz() const;
  std::optional<double> max_clock_mhz() const;
  // "throttled" and "shared_device", as they are now.
  std::vector<Caution> cautions() const;
  // The whole card's mean power while `load` runs. It needs a load of some tenths of a second.
  std::optional<double> watts_during(const Call& load) const;

 private:
  std::optional<std::vector<nvmlProcessInfo_t>> processes() const;
  std::string other_users() const;

  std::optional<Library> nvml_;
  decltype(&nvmlShutdown) shut_down_ = nullptr;
  nvmlDevice_t device_ = nullptr;
  std::string unavailable_;  // why `device_` is null
};

// Names those of the GPU's `processes` that may be working and are not of this run; empty if none
// is. The run's are `self`, its parent and the parent's children. `root` holds the folder proc.
std::string strangers_among(const std::vector<int>& processes, int self, const std::string& root);

}  // namespace sdpa::cuda
