// The option `accuracy`, by which a backend declares that it rounds to a coarser type inside.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "bench/results/facts.h"
#include "bench/tensor/dtype.h"

namespace sdpa {

// `exact` is the case's own dtype.
enum class Accuracy : std::uint8_t { exact, tf32, fp16, bf16, int8, fp8 };

inline constexpr const char* kAccuracyOption = "accuracy";
// The note by which a backend declares the same for one case.
inline constexpr const char* kAccuracyNote = "rounds_to";

const char* name_of(Accuracy accuracy);
// Throws InputError.
Accuracy parse_accuracy(std::string_view text);

// The largest error of one rounding: relative, or for int8 as a share of a tensor's largest value.
double unit_roundoff(Accuracy accuracy);

// What these options declare, or `exact` where that is no coarser than `dtype`. Throws InputError.
Accuracy declared_accuracy(const Facts& options, DType dtype);

Accuracy coarser_of(Accuracy first, Accuracy second);

// Those that are coarser than both, the finest first.
std::vector<Accuracy> coarser_than(Accuracy accuracy, DType dtype);

}  // namespace sdpa
