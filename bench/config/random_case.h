// Seeded random cases, for `random` in a sweep.
#pragma once

#include "bench/problem/case.h"

namespace sdpa {

// A small case with every axis drawn at random. It may contradict axes that are then laid over it.
// `variants` adds window sides, chunks, a prefix, top-k and ALiBi to the same case.
Case random_case(std::uint64_t seed, std::uint64_t index, bool variants = false);

}  // namespace sdpa
