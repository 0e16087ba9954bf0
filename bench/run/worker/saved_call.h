// The file of --save-tensors.
#pragma once

#include <filesystem>

#include "bench/verify/reference.h"

namespace sdpa {

// An output's reference is `reference_<name>`, in float64, with NaN in the rows that it lacks.
void save_call(const std::filesystem::path& file, const Case& c, const Tensors& inputs,
               const Tensors& outputs, const Reference& reference);

}  // namespace sdpa
