// What the workers share for the current case, in one file. One works at a time.
#pragma once

#include <functional>
#include <optional>

#include "bench/verify/reference.h"

namespace sdpa {

// Empties the cache. The coordinator does so before each case.
void clear_references(int file);

// The inputs of the first check, of the second, and of the first before they were quantised.
enum class Checked : std::uint8_t { first, planted, unquantised };

// Where the file cannot be used, this only computes.
Reference cached_reference(int file, Checked inputs, Accuracy accuracy,
                           const std::function<Reference()>& compute);

// The screen: one output of another implementation, on the inputs of the first check.
void store_screen(int file, Role role, const Tensor& output);
void clear_screens(int file);
std::optional<Tensor> load_screen(int file, Role role, const Shape& shape);

}  // namespace sdpa
