// Chooses the rows that are held to the reference.
#pragma once

#include <compare>
#include <cstdint>
#include <vector>

#include "bench/problem/case.h"

namespace sdpa {

// A row of Q and the output, or with a key head and a key, of K and V.
struct RowIndex {
  std::int64_t b = 0;
  std::int64_t h = 0;
  std::int64_t row = 0;
  auto operator<=>(const RowIndex&) const = default;
};

// Query rows that read one key head.
struct Group {
  std::int64_t b = 0;
  std::int64_t kv_head = 0;
  std::vector<RowIndex> rows;
  bool gradients = false;  // then the reference has dK and dV too, as sums over `rows`
};

// Whether rows take so few of their keys that the reference gathers each row's own.
bool has_sparse_rows(const Case& c);

// Whether the case has a backward pass, and the gradients of even one whole group cost too much.
bool has_sparse_gradients(const Case& c);

// All rows where that is cheap; otherwise the edges and a seeded sample. Gradients go by whole
// groups: the last in the first check, the first in the planted one, and as many more as are cheap.
// Sparse gradients go by the rows that a forward pass would have.
std::vector<Group> choose_sample(const Case& c, std::uint64_t seed, bool planted);

// Roughly what the reference of one check costs, found without choosing its sample.
double reference_flops(const Case& c);

// Whether the sample of the first check has every row of every output.
bool samples_all_rows(const Case& c);

// Of rows of Q, in which those of one group follow each other.
std::vector<Group> groups_of(const Case& c, const std::vector<RowIndex>& rows);

// With every query row that adds to the gradients of these keys, which are in order.
std::vector<Group> groups_seeing(const Case& c, const std::vector<RowIndex>& keys);

// With all its rows. Batch entries without any are left out.
std::vector<Group> whole_groups(const Case& c, std::int64_t first, std::int64_t count);

// How many rows of a forward pass the reference takes for this many FLOPs.
std::int64_t rows_within(const Case& c, double flops);

}  // namespace sdpa
