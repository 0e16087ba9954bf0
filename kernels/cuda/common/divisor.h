// Division by a number that the host knows before a launch.
#pragma once

#include <bit>
#include <cstdint>

#include "kernels/common/problem.h"

namespace sdpa::kernels::cuda {

// Divides numbers from 0 to 2^31 - 1 by a multiplication and a shift.
class Divisor {
 public:
  Divisor() : Divisor(1) {}
  explicit Divisor(int value)
      : value_(value),
        shift_(31 + static_cast<int>(std::bit_width(static_cast<unsigned>(value - 1)))),
        multiplier_(static_cast<std::uint32_t>(((std::uint64_t{1} << shift_) - 1) / value + 1)) {}

  SDPA_HOST_DEVICE int value() const { return value_; }
  SDPA_HOST_DEVICE int quotient(int n) const {
    return static_cast<int>(std::uint64_t{static_cast<std::uint32_t>(n)} * multiplier_ >> shift_);
  }
  SDPA_HOST_DEVICE int remainder(int n) const { return n - quotient(n) * value_; }

 private:
  int value_;
  int shift_;
  std::uint32_t multiplier_;
};

}  // namespace sdpa::kernels::cuda
