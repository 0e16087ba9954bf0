// Holds a backend's outputs to the reference, row by row.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "bench/results/result.h"
#include "bench/verify/reference.h"

namespace sdpa {

struct Judgement {
  ErrorSummary summary;
  std::vector<std::size_t> failed;  // positions in the reference, the worst row first
};

Judgement judge(const Tensor& got, const ReferenceRows& wanted);

// Names the row and its worst element, with what it got and what was wanted.
std::string describe_failure(Role role, const Tensor& got, const ReferenceRows& wanted,
                             const Judgement& judgement);

// Such as "out[batch 0, head 3, row 17]".
std::string name_of(Role role, RowIndex index);

// Visits the rows of a tensor that are within the case's lengths. Not for a paged K or V.
template <class Visit>
void for_each_row(const Case& c, Role role, const Shape& shape, Visit visit) {
  const bool of_keys = role == Role::grad_k || role == Role::grad_v;
  for (std::int64_t b = 0; b < c.batch; ++b) {
    const auto [seq_q, seq_kv] = lengths_of(c, b);
    for (std::int64_t h = 0; h < shape.size[1] && seq_q > 0; ++h) {
      for (std::int64_t row = 0; row < (of_keys ? seq_kv : seq_q); ++row)
        visit(RowIndex{b, h, row});
    }
  }
}

bool has_non_finite(const std::byte* row, const Shape& shape);

// What a look at every row finds, without a reference.
struct Scan {
  std::int64_t rows = 0;
  std::int64_t unwritten = 0;  // rows with an element that is still poison
  RowIndex first_unwritten;
  std::vector<RowIndex> suspects;  // a few of the rows that are not finite, or lack their one
};

// `ones`: the last column is 1 in each row that sees a key.
Scan scan(const Case& c, Role role, const Tensor& got, bool ones);

// Over the rows within the case's lengths.
bool same_bits(const Case& c, Role role, const Tensor& first, const Tensor& second);

}  // namespace sdpa
