// Which backend of a paired run is held to which.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "bench/results/run.h"

namespace sdpa {

// The backend that `backend` is held to, or empty.
std::string partner_of(const Run& run, const std::string& backend);
// Those of a paired run that are on neither side of its gate.
std::vector<std::string> ungated_backends(const Run& run);

inline constexpr std::string_view kBaseSuffix = "@base";
inline constexpr double kUsualThreshold = 0.05;

// Whether it is the old code of another backend, in a paired run.
bool is_twin(const Run& run, const std::string& backend);

}  // namespace sdpa
