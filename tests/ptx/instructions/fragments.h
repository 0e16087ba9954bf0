// Matrices whose elements are spread over the registers of a warp.
#pragma once

#include "tests/ptx/instructions/numbers.h"
#include "tests/ptx/instructions/together.h"
#include "tests/ptx/layouts.h"

namespace sdpa::ptx {

// Each register holds two 16-bit elements, the first in its low half. `visit(index, bits)`.
void each_half(const Warp& warp, const std::vector<Register>& words, const Fragment& layout,
               const auto& visit) {
  for (std::size_t i = 0; i < words.size(); ++i) {
    const Lanes<U32> word = warp.registers.read<U32>(words[i]);
    for (int l = 0; l < kLanes; ++l) {
      visit(layout[2 * i][l], static_cast<U16>(word[l]));
      visit(layout[2 * i + 1][l], static_cast<U16>(word[l] >> 16));
    }
  }
}

}  // namespace sdpa::ptx
