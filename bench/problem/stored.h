// The tensors of a case's `inputs` file.
#pragma once

#include "bench/problem/roles.h"
#include "bench/tensor/safetensors.h"

namespace sdpa {

// The name under which a file holds q, k, v or mask. Empty where it has none.
std::string stored_name(const Safetensors& file, Role role);
// False without a file, and for one that holds a mask alone.
bool has_stored_operands(const Case& c);

// That of the file's Q, K and V, from which `dtype: fp8_e4m3` is quantised.
DType stored_dtype(const Case& c);

Tensor read_stored(const Case& c, Role role);

// Throws InputError if the file has scales of its own, or if what the case quantises is not finite
// within its lengths.
void require_quantisable(const Case& c);

}  // namespace sdpa
