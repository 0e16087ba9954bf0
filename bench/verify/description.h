// Says where an output is wrong, and by how much.
#pragma once

#include <string>

#include "bench/verify/judge.h"

namespace sdpa {

// The worst element, or the error over all rows; then the entries, heads, rows and columns that
// fail.
std::string describe_failure(Role role, const Tensor& got, const ReferenceRows& wanted,
                             const Judgement& judgement);

}  // namespace sdpa
