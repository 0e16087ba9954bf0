// The tensors of a case's `inputs` file.
#pragma once

#include "bench/problem/roles.h"
#include "bench/tensor/safetensors.h"

namespace sdpa {

// The name under which a file holds q, k, v or mask. Empty where it has none.
std::string stored_name(const Safetensors& file, Role role);
// False without a file, and for one that holds a mask alone.
bool has_stored_operands(const Case& c);

Tensor read_stored(const Case& c, Role role);

}  // namespace sdpa
