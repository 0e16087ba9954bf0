// Makes a case on which a backend is wrong as small and as plain as it can be.
#pragma once

#include <functional>
#include <optional>

#include "bench/results/result.h"

namespace sdpa {

// The backend's result on a case, untimed.
using Verify = std::function<Result(const Case&)>;

// Takes some seconds at most, beyond the attempt that is under way. Empty where the failure does
// not come again, or no smaller case has it.
std::optional<SmallestFailure> shrink(const Result& failure, const Verify& verify);

}  // namespace sdpa
