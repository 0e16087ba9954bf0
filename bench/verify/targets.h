// In the second check, some rows look only at the keys on both sides of their own edges.
#pragma once

#include <vector>

#include "bench/problem/roles.h"

namespace sdpa {

// The most that a group has. Each takes one dimension of Q and K.
std::int64_t target_count(const Case& c);

std::vector<std::int64_t> target_rows(const Case& c, std::int64_t b, std::int64_t kv_head);

// Rows with edges of their own for which there is no dimension to spare, or which are too few to
// be set apart. All rows look at their keys.
std::vector<std::int64_t> rows_left_over(const Case& c, std::int64_t b, std::int64_t kv_head);

// The first and last keys of the runs that a row sees, and the hidden keys beside them. Where top-k
// or a mask leaves many runs, only some of them.
std::vector<std::int64_t> target_keys(const Case& c, const Tensors& inputs, std::int64_t b,
                                      std::int64_t h, std::int64_t row);

}  // namespace sdpa
