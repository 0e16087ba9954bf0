// Bands with every mix of rules, and what they mean, for the tests of the CUDA kernels' geometry.
#pragma once

#include <cstdint>
#include <random>

#include "kernels/common/problem.h"

namespace sdpa::kernels::cuda {

// From the definitions, without Band's functions or KeyRules.
inline bool sees(const Band& band, int row, int key) {
  if (row >= band.seq_q || key >= band.seq_kv) return false;
  if (key < band.prefix) return true;
  const std::int64_t d = row + (band.causal == SDPA_CAUSAL_TOP_LEFT ? 0 : band.seq_kv - band.seq_q);
  const std::int64_t back = d - key;
  return (band.causal == SDPA_CAUSAL_NONE || back >= 0) &&
         (band.window == 0 || back < band.window) &&
         (band.window_left < 0 || back <= band.window_left) &&
         (band.window_right < 0 || -back <= band.window_right) &&
         (band.chunk == 0 || (d >= 0 && d / band.chunk == key / band.chunk));
}

// With lengths, and sizes of rules, up to `longest`.
inline Band random_band(std::mt19937& random, int longest) {
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  const auto size = [&] { return below(1 + below(longest)); };
  Band band{1 + below(longest), 1 + below(longest), below(3)};
  if (band.causal != SDPA_CAUSAL_NONE) {
    band.window = below(2) * size();
  } else {
    if (below(2) == 0) band.window_left = size();
    if (below(2) == 0) band.window_right = size();
  }
  if (below(3) == 0) band.chunk = 1 + size();
  if (below(2) == 0) band.prefix = size();
  return band;
}

}  // namespace sdpa::kernels::cuda
