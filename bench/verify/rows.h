// The rows of an output: their names, and what can be seen in them without a reference.
#pragma once

#include <string>
#include <vector>

#include "bench/problem/inputs.h"
#include "bench/verify/sample.h"

namespace sdpa {

// Such as "out[batch 0, head 3, row 17]".
std::string name_of(Role role, RowIndex index);

std::vector<double> load_row(const Tensor& tensor, RowIndex index);

// Some rows of some heads of one batch entry.
struct RowBlock {
  std::int64_t b = 0;
  std::int64_t first_head = 0;
  std::int64_t heads = 0;
  std::int64_t first_row = 0;
  std::int64_t rows = 0;
};

// Within the entry's length. Not for a paged K or V.
RowBlock rows_of_entry(const Case& c, Role role, const Shape& shape, std::int64_t b);

template <class Visit>
void for_each_row(const RowBlock& block, Visit visit) {
  for (std::int64_t h = block.first_head; h < block.first_head + block.heads; ++h) {
    for (std::int64_t row = block.first_row; row < block.first_row + block.rows; ++row) {
      visit(RowIndex{block.b, h, row});
    }
  }
}

template <class Visit>
void for_each_row(const Case& c, Role role, const Shape& shape, Visit visit) {
  for (std::int64_t b = 0; b < c.batch; ++b) for_each_row(rows_of_entry(c, role, shape, b), visit);
}

struct Scan {
  std::int64_t rows = 0;
  std::int64_t unwritten = 0;  // rows with an element that is still poison
  RowIndex first_unwritten;
  // A few of the rows that are not finite, lack their one, or are not zero though no query sees
  // them.
  std::vector<RowIndex> suspects;
};

// `ones`: the last column is 1 in each row that sees a key.
Scan scan(const Case& c, Role role, const Tensor& got, bool ones);

// Over the rows within the case's lengths.
bool same_bits(const Case& c, Role role, const Tensor& first, const Tensor& second);

// The rows in which two results are further apart than `tolerance`: a share of the row's size, or
// for a log-sum-exp a distance. Either result may be the wrong one.
std::vector<RowIndex> differing_rows(Role role, const Tensor& got, const Tensor& other,
                                     double tolerance, const RowBlock& block);
std::vector<RowIndex> differing_rows(const Case& c, Role role, const Tensor& got,
                                     const Tensor& other, double tolerance);

}  // namespace sdpa
