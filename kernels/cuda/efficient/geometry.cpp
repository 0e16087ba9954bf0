#include "kernels/cuda/efficient/geometry.h"

#include <algorithm>
#include <initializer_list>
#include <numeric>

namespace sdpa::kernels::cuda::efficient {
namespace {

RowShape row_shape(int dim, DType dtype, std::initializer_list<const Tensor*> tensors) {
  const int unit = 16 / size_of(dtype);
  const auto is_aligned = [unit](const Tensor* tensor) {
    return (tensor->stride[0] | tensor->stride[1] | tensor->stride[2]) % unit == 0;
  };
  const int padded_dim = round_up(dim, kColumnChunk);
  return {.dim = dim,
          .padded_dim = padded_dim,
          .padded_bytes = padded_dim * size_of(dtype),
          .aligned = dim % unit == 0 && std::ranges::all_of(tensors, is_aligned)};
}

}  // namespace

Geometry::Geometry(const Problem& problem)
    : group(problem.group()), page(std::max(problem.page_size, 1)), rules(problem), p(problem) {
  key_shape = row_shape(p.head_dim, p.dtype(), {&p.q, &p.k, &p.grad_q, &p.grad_k});
  value_shape = row_shape(p.head_dim_v, p.dtype(), {&p.v, &p.out, &p.grad_out, &p.grad_v});
  aligned = key_shape.aligned && value_shape.aligned;
  if (aligned) longest_run = std::gcd(p.page_size, kTileRows);
}

}  // namespace sdpa::kernels::cuda::efficient
