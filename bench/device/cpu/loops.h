// Loops that keep one unit of a core as busy as it can be. The instruction set is chosen at run
// time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "bench/tensor/dtype.h"

namespace sdpa::cpu {

struct ArithmeticUnit {
  const char* name;
  DType dtype;  // what it multiplies; an fp32 unit serves the narrower types too
  double flops_per_step;
  void (*run)(std::int64_t steps);

  bool serves(DType wanted) const {
    return dtype == wanted || (dtype == DType::fp32 && size_of(wanted) < size_of(dtype));
  }
};

// Those that this processor has.
const std::vector<ArithmeticUnit>& arithmetic_units();

// Memory given to `read_all` is aligned to this, and each stream's length is a multiple of it.
inline constexpr std::size_t kReadStep = 512;

// Loads every byte, walking `streams` equal parts of the memory side by side.
void read_all(std::span<const std::byte> memory, int streams);

}  // namespace sdpa::cpu
