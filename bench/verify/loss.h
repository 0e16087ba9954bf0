// What a declared accuracy costs.
#pragma once

#include "bench/results/accuracy.h"
#include "bench/verify/product.h"

namespace sdpa {

// For each row of Q, the root mean square of the relative error in the terms of its output.
Eigen::VectorXd loss_of(Accuracy accuracy, double scale, const MatrixView& q, const MatrixView& k,
                        const MatrixView& v, const MatrixView& weights);

}  // namespace sdpa
