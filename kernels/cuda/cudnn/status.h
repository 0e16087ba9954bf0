// What a failure of cuDNN means: a refusal, a lack of memory, or a fault.
#pragma once

#include <cudnn.h>

#include <new>
#include <stdexcept>
#include <string>

#include "kernels/common/wrong_device.h"

namespace sdpa::kernels::cuda::cudnn {

inline constexpr std::size_t kOldestVersion = 91400;
inline constexpr int kOldestCapability = 80;

// Such as "9.14.0".
inline std::string version_text(std::size_t number) {
  const bool short_form = number < 90000;  // before 9.0, a minor version had one digit
  const std::size_t major = short_form ? 1000 : 10000;
  return std::to_string(number / major) + "." + std::to_string(number % major / 100) + "." +
         std::to_string(number % 100);
}

inline void refuse_old_library(std::size_t version, const std::string& how) {
  refuse_if(version < kOldestVersion, "needs cuDNN " + version_text(kOldestVersion) +
                                          " or later, and " + how + " " + version_text(version));
}

inline void refuse_old_chip(int capability) {
  refuse_device_if(capability < kOldestCapability,
                   "cuDNN's fused attention needs sm_" + std::to_string(kOldestCapability) +
                       " or later, and this GPU is sm_" + std::to_string(capability));
}

inline bool lacks_memory(cudnnStatus_t status) {
  return status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
         status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
}

// Two of the statuses that cuDNN calls "not supported" mean a broken installation.
inline bool is_refusal(cudnnStatus_t status) {
  return CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED &&
         status != CUDNN_STATUS_NOT_SUPPORTED_RUNTIME_PREREQUISITE_MISSING &&
         status != CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE;
}

// For a call that cuDNN has no right to refuse.
inline void check_cudnn(cudnnStatus_t status, const std::string& what) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  if (lacks_memory(status)) throw std::bad_alloc();
  throw std::runtime_error(what + ": " + cudnnGetErrorString(status));
}

}  // namespace sdpa::kernels::cuda::cudnn
