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

// A bf16 has 8 significant bits.
int bf16_parts_of(DType dtype) {
  if (dtype == DType::bf16 || dtype == DType::e4m3) return 1;
  if (dtype == DType::fp16) return 2;
  if (dtype == DType::fp32) return 3;
  refuse_dtype(dtype);
}

}  // namespace

Geometry::Geometry(const Problem& problem)
    : group(problem.group()), page(std::max(problem.page_size, 1)), rules(problem), p(problem) {
  if (p.is_quantised()) {
    key_shape = row_shape(p.head_dim, DType::bf16, {});
    value_shape = row_shape(p.head_dim_v, output_dtype(), {&p.out});
    return;
  }
  key_shape = row_shape(p.head_dim, p.dtype(), {&p.q, &p.k, &p.grad_q, &p.grad_k});
  value_shape = row_shape(p.head_dim_v, p.dtype(), {&p.v, &p.out, &p.grad_out, &p.grad_v});
  aligned = key_shape.aligned && value_shape.aligned;
  if (aligned) longest_run = std::gcd(p.page_size, kTileRows);
}

CacheLayout::CacheLayout(const Problem& p) {
  if (!p.is_quantised()) return;
  dtype = p.k.dtype;
  const int in_byte = dtype == DType::int4 ? 2 : 1;
  key_shape = row_shape(p.head_dim / in_byte, dtype, {&p.k});
  value_shape = row_shape(p.head_dim_v / in_byte, dtype, {&p.v});
  aligned = key_shape.aligned && value_shape.aligned;
  if (aligned) longest_run = std::gcd(p.page_size, kTileRows);
  for (const int side : {2, 4, 8}) {
    if (key_shape.dim == 16 * side && value_shape.dim == 16 * side && side <= longest_run)
      square = side;
  }
  by_block = p.kv_scale == SDPA_KV_SCALE_BLOCK32;
  key_scales = by_block ? p.head_dim / kScaleBlock : 1;
  value_scales = by_block ? p.head_dim_v / kScaleBlock : 1;
  parts = bf16_parts_of(p.dtype());
  fp8 = dtype == DType::e4m3 ? kE4m3Format : kE5m2Format;
}

}  // namespace sdpa::kernels::cuda::efficient
