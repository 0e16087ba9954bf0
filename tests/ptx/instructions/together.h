// Instructions that lanes perform together. Those that come first wait for the rest.
#pragma once

#include "tests/ptx/instructions/lanewise.h"

namespace sdpa::ptx {

// `perform(warp)` runs once every lane that has not exited is here. It may return false to wait.
Step in_whole_warp(const auto& perform) {
  return [perform](Warp& warp, Mask lanes) {
    if (lanes != warp.alive) return false;
    if constexpr (std::is_void_v<decltype(perform(warp))>) {
      perform(warp);
      return true;
    } else {
      return perform(warp);
    }
  };
}

// For an instruction on matrices, to which every lane brings a part.
Step in_all_lanes(const auto& perform) {
  return in_whole_warp([perform](Warp& warp) {
    require(warp.alive == kAllLanes, "some lanes of the warp have exited");
    perform(warp);
  });
}

// The value of a register in which all lanes must agree.
template <class T>
T uniform(const Warp& warp, Register from) {
  const Lanes<T> values = warp.registers.read<T>(from);
  const T first = values[std::countr_zero(warp.alive)];
  each_lane(warp.alive,
            [&](int l) { require(values[l] == first, "the lanes differ on an operand"); });
  return first;
}

}  // namespace sdpa::ptx
