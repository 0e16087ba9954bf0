#include "bench/verify/loss.h"

#include <algorithm>

#include "bench/verify/limits.h"

namespace sdpa {

Eigen::VectorXd loss_of(Accuracy accuracy, double scale, const MatrixView& q, const MatrixView& k,
                        const MatrixView& v, const MatrixView& weights) {
  const double roundoff = unit_roundoff(accuracy);
  const Matrix q_squares = q.cwiseAbs2();
  const Matrix k_squares = product(weights, k.cwiseAbs2());
  if (accuracy != Accuracy::int8) {
    // One rounding each of the weight and the value, and of both factors of each term of the score.
    const Eigen::VectorXd scores =
        scale * scale * q_squares.cwiseProduct(k_squares).rowwise().sum();
    return kRmsRounding * roundoff * (2 + 2 * scores.array()).sqrt();
  }
  // Each error is a share of the largest value, which is at least that of a large normal tensor.
  const auto error_squared = [&](const MatrixView& x) {
    constexpr double kLargestNormalSquare = 18;
    const Matrix squares = x.array().isFinite().select(x.cwiseAbs2(), 0);
    return roundoff * roundoff / 3 *
           std::max(squares.maxCoeff(), kLargestNormalSquare * squares.mean());
  };
  const Eigen::VectorXd scores =
      scale * scale *
      (error_squared(k) * q_squares.rowwise().sum() + error_squared(q) * k_squares.rowwise().sum());
  const Eigen::ArrayXd attended = weights * v.cwiseAbs2().rowwise().mean();
  const Eigen::ArrayXd total = weights.rowwise().sum();
  return ((attended > 0).select(error_squared(v) * total / attended, 0) + scores.array()).sqrt();
}

}  // namespace sdpa
