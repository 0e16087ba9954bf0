// What a case needs, whatever computes it.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "bench/problem/case.h"

namespace sdpa {

struct Work {
  std::uint64_t dense_pairs = 0;
  std::uint64_t useful_pairs = 0;
  std::uint64_t dense = 0;   // FLOPs over all query-key pairs
  std::uint64_t useful = 0;  // FLOPs over the visible pairs
  std::uint64_t bytes = 0;   // the least that must be read and written
};

// `seed` draws the mask and the top-k choices. Throws InputError where a count does not fit 64
// bits. A mask is counted row by row, which can take minutes. `at_each_row` may throw to end that.
Work count_work(const Case& c, std::uint64_t seed, void (*at_each_row)() = nullptr);

// As if the case had no mask, and its rows' top-k choices were full and had no key in common. That
// takes no time to count.
Work rough_work(const Case& c);

// The part of `bytes` that is written: the output, the gradients, or both.
double written_bytes(const Case& c);

// What one more token adds to one layer's cache: K and V of each key head, and their own scales.
std::uint64_t cache_bytes_per_token(const Case& c);

struct Product {
  std::string_view name;  // such as "Q·Kᵀ"
  std::uint64_t flops_per_pair = 0;
};

// The matrix products of the case's pass.
std::vector<Product> products_of(const Case& c);

}  // namespace sdpa
