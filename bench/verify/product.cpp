#include "bench/verify/product.h"

#include <algorithm>
#include <cstring>
#include <vector>

namespace sdpa {
namespace {

using Index = Eigen::Index;

constexpr Index kPatchRows = 6;
constexpr Index kPatchColumns = 8;
constexpr Index kDepth = 256;  // so that a panel stays in the first-level cache

struct Strided {
  const double* data;
  Index rows;
  Index columns;
  Index row_stride;
  Index column_stride;

  const double& at(Index row, Index column) const {
    return data[row * row_stride + column * column_stride];
  }
  Strided transposed() const { return {data, columns, rows, column_stride, row_stride}; }
};

Strided strided(const MatrixView& m) { return {m.data(), m.rows(), m.cols(), m.outerStride(), 1}; }

// Adds `depth` terms, from `first` on, to kPatchColumns columns of every row.
#ifdef __x86_64__
[[gnu::target_clones("arch=x86-64-v3", "default")]]
#endif
void add_panel(const Strided& a, Index first, Index depth, const double* panel, Index column,
               Matrix& sums) {
  typedef double Four __attribute__((vector_size(32)));  // NOLINT(modernize-use-using)
  for (Index row = 0; row < a.rows; row += kPatchRows) {
    const double* left[kPatchRows];
    for (Index i = 0; i < kPatchRows; ++i) left[i] = &a.at(std::min(row + i, a.rows - 1), first);
    Four patch[kPatchRows][2] = {};
    for (Index k = 0; k < depth; ++k) {
      Four low;
      Four high;
      std::memcpy(&low, panel + k * kPatchColumns, sizeof low);
      std::memcpy(&high, panel + k * kPatchColumns + 4, sizeof high);
#pragma GCC unroll 6
      for (Index i = 0; i < kPatchRows; ++i) {
        patch[i][0] += left[i][k * a.column_stride] * low;
        patch[i][1] += left[i][k * a.column_stride] * high;
      }
    }
    double values[kPatchRows][kPatchColumns];
#pragma GCC unroll 12
    for (Index i = 0; i < 2 * kPatchRows; ++i) {
      const Four part = patch[i / 2][i % 2];
      std::memcpy(&values[i / 2][i % 2 * 4], &part, sizeof part);
    }
    for (Index i = 0; i < std::min(kPatchRows, a.rows - row); ++i) {
      for (Index j = 0; j < std::min(kPatchColumns, sums.cols() - column); ++j)
        sums(row + i, column + j) += values[i][j];
    }
  }
}

Matrix multiply(const Strided& a, const Strided& b) {
  Matrix sums = Matrix::Zero(a.rows, b.columns);
  std::vector<double> panel(kDepth * kPatchColumns);
  for (Index first = 0; first < b.rows; first += kDepth) {
    const Index depth = std::min(kDepth, b.rows - first);
    for (Index column = 0; column < b.columns; column += kPatchColumns) {
      for (Index j = 0; j < std::min(kPatchColumns, b.columns - column); ++j) {
        for (Index k = 0; k < depth; ++k)
          panel[k * kPatchColumns + j] = b.at(first + k, column + j);
      }
      add_panel(a, first, depth, panel.data(), column, sums);
    }
  }
  return sums;
}

}  // namespace

// One row is bound by memory, which Eigen reads in order.
Matrix product(const MatrixView& a, const MatrixView& b) {
  return a.rows() == 1 ? Matrix(a.row(0) * b) : multiply(strided(a), strided(b));
}

Matrix product_of_transposed(const MatrixView& a, const MatrixView& b) {
  return multiply(strided(a).transposed(), strided(b));
}

Matrix product_with_transposed(const MatrixView& a, const MatrixView& b) {
  return a.rows() == 1 ? Matrix(a.row(0) * b.transpose())
                       : multiply(strided(a), strided(b).transposed());
}

}  // namespace sdpa
