// What a backend must have opted into before it is given a case.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "bench/problem/case.h"

namespace sdpa {

inline constexpr std::uint64_t kNoBitYet = 0;  // so that no backend can list it

struct Feature {
  std::uint64_t bit = kNoBitYet;  // one of SDPA_FEATURE_*
  std::string_view name;          // as in "does not support a mask"
};

// An axis or a dtype that features.cpp does not mention is a feature that no backend has.
std::vector<Feature> features_needed(const Case& c);

}  // namespace sdpa
