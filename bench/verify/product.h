// The reference's matrices. Eigen's own product is fixed to the instructions that every processor
// has, and would be most of what verifying costs.
#pragma once

#include <Eigen/Core>

namespace sdpa {

using Matrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using MatrixView = Eigen::Ref<const Matrix>;

// a·b, aᵀ·b and a·bᵀ, in the widest vectors that this processor has.
Matrix product(const MatrixView& a, const MatrixView& b);
Matrix product_of_transposed(const MatrixView& a, const MatrixView& b);
Matrix product_with_transposed(const MatrixView& a, const MatrixView& b);

}  // namespace sdpa
