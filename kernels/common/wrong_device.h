// The refusal, while a backend starts, of a device that it was not made for.
#pragma once

#include "kernels/common/refusal.h"

namespace sdpa::kernels {

// Unlike any other at that point, it does not fail a run that names the backend.
class WrongDevice : public Refusal {
 public:
  using Refusal::Refusal;
};

inline void refuse_device_if(bool condition, const std::string& reason) {
  if (condition) throw WrongDevice(reason);
}

}  // namespace sdpa::kernels
