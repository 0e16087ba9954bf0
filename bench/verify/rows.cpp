#include "bench/verify/rows.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "bench/base/parallel.h"
#include "bench/problem/band.h"
#include "bench/verify/limits.h"

namespace sdpa {
namespace {

constexpr std::size_t kMostSuspects = 32;

}  // namespace

std::string name_of(Role role, RowIndex index) {
  return fmt::format("{}[batch {}, head {}, {} {}]", name_of(role), index.b, index.h,
                     is_key_gradient(role) ? "key" : "row", index.row);
}

std::vector<double> load_row(const Tensor& tensor, RowIndex index) {
  std::vector<double> values(tensor.shape().size[3]);
  load(tensor.shape().dtype, tensor.row(index.b, index.h, index.row), std::ssize(values),
       values.data());
  return values;
}

RowBlock rows_of_entry(const Case& c, Role role, const Shape& shape, std::int64_t b) {
  const auto [seq_q, seq_kv] = lengths_of(c, b);
  return {b, 0, shape.size[1], 0, is_key_gradient(role) ? seq_kv : seq_q};
}

Scan scan(const Case& c, Role role, const Tensor& got, bool ones) {
  const Shape& shape = got.shape();
  const double tolerance = weight_error(c, 0) + accumulation_error(c.seq_kv);
  Scan found;
  // Rows that are wrong unless an input is NaN, then those that are wrong unless a mask hides all.
  std::vector<RowIndex> zeros;
  for_each_row(c, role, shape, [&](RowIndex index) {
    const std::byte* row = got.row(index.b, index.h, index.row);
    ++found.rows;
    bool suspect = has_non_finite(row, shape);
    if (suspect && has_poison(row, shape) && found.unwritten++ == 0) found.first_unwritten = index;
    if (role == Role::lse && load(shape.dtype, row) == -kInfinity) {
      if (keys_of(c, index.b, index.row).size() > 0) zeros.push_back(index);
      return;
    }
    if (ones && !suspect) {
      const double last = load(shape.dtype, row + shape.row_bytes() - size_of(shape.dtype));
      const bool sees_keys = keys_of(c, index.b, index.row).size() > 0;
      if (last == 0 && sees_keys) return zeros.push_back(index);
      suspect = std::abs(last - (sees_keys ? 1 : 0)) > tolerance;
    }
    if (is_key_gradient(role) && lengths_of(c, index.b).seq_q == 0) {
      suspect = std::ranges::any_of(load_row(got, index), [](double x) { return x != 0; });
    }
    if (suspect && found.suspects.size() < kMostSuspects) found.suspects.push_back(index);
  });
  const std::size_t step = zeros.size() / kMostSuspects + 1;
  for (std::size_t i = 0; i < zeros.size(); i += step) found.suspects.push_back(zeros[i]);
  return found;
}

bool same_bits(const Case& c, Role role, const Tensor& first, const Tensor& second) {
  bool same = true;
  for_each_row(c, role, first.shape(), [&](RowIndex index) {
    const auto [b, h, row] = index;
    same &=
        std::memcmp(first.row(b, h, row), second.row(b, h, row), first.shape().row_bytes()) == 0;
  });
  return same;
}

std::vector<RowIndex> differing_rows(Role role, const Tensor& got, const Tensor& other,
                                     double tolerance, const RowBlock& block) {
  const Shape& shape = got.shape();
  std::vector<double> first(shape.size[3]);
  std::vector<double> second(shape.size[3]);
  std::vector<RowIndex> rows;
  double usual = 0;  // the size of the latest rows, for one whose terms happen to cancel
  for_each_row(block, [&](RowIndex index) {
    const auto [b, h, row] = index;
    if (std::memcmp(got.row(b, h, row), other.row(b, h, row), shape.row_bytes()) == 0) return;
    load(shape.dtype, got.row(b, h, row), shape.size[3], first.data());
    load(shape.dtype, other.row(b, h, row), shape.size[3], second.data());
    double differences = 0;
    double squares = 0;
    for (std::size_t i = 0; i < first.size(); ++i) {
      differences += (first[i] - second[i]) * (first[i] - second[i]);
      squares += second[i] * second[i];
    }
    const double norm = std::isfinite(squares) ? std::sqrt(squares) : 0;
    const double size = role == Role::lse ? 1 : norm + usual / 4;
    if (!(std::sqrt(differences) <= tolerance * size)) rows.push_back(index);
    usual = std::lerp(usual, norm, 1.0 / 16);
  });
  return rows;
}

std::vector<RowIndex> differing_rows(const Case& c, Role role, const Tensor& got,
                                     const Tensor& other, double tolerance) {
  const Extents& size = got.shape().size;
  std::vector<std::vector<RowIndex>> by_head(size[0] * size[1]);
  parallel_for(std::ssize(by_head), 2.0 * size[2] * size[3],
               [&](std::int64_t begin, std::int64_t end) {
                 for (std::int64_t i = begin; i < end; ++i) {
                   RowBlock block = rows_of_entry(c, role, got.shape(), i / size[1]);
                   block.first_head = i % size[1];
                   block.heads = 1;
                   by_head[i] = differing_rows(role, got, other, tolerance, block);
                 }
               });
  std::vector<RowIndex> rows;
  for (const auto& some : by_head) rows.insert(rows.end(), some.begin(), some.end());
  return rows;
}

}  // namespace sdpa
