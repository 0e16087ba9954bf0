// A block takes a row, with more warps for a longer one. It passes over the row once for each
// reduction and works the scores out again each time: after the first pass they come from the
// cache.
#include <algorithm>

#include "kernels/cuda/common/dropout.cuh"
#include "kernels/cuda/common/launch.h"
#include "kernels/cuda/common/softmax.cuh"
#include "kernels/cuda/common/typed.cuh"
#include "kernels/cuda/math/softmax.h"

namespace sdpa::kernels::cuda::math {
namespace {

// The weights of a quantised case are fp32.
static_assert(Elements::kDTypes.includes(kDTypes.without(DType::e4m3)) &&
              kReadableMasks.includes(kMaskDTypes));

constexpr int kMostWarps = 16;
constexpr int kKeysPerWarp = 512;

// Every thread gets the same bits.
template <class Combine>
SDPA_DEVICE float block_reduce(float x, const Combine& combine) {
  __shared__ float of_warp[kMostWarps];
  for (int bit = 1; bit < kWarpSize; bit *= 2) x = combine(x, __shfl_xor_sync(kWholeWarp, x, bit));
  if (blockDim.x == kWarpSize) return x;
  if (lane_index() == 0) of_warp[warp_index()] = x;
  __syncthreads();
  x = of_warp[0];
  for (unsigned warp = 1; warp < blockDim.x / kWarpSize; ++warp) x = combine(x, of_warp[warp]);
  __syncthreads();
  return x;
}

SDPA_DEVICE float block_sum(float x) {
  return block_reduce(x, [](float a, float b) { return a + b; });
}

// This block's row. Columns count from the slab's first key.
class Row {
 public:
  // The whole block calls this.
  SDPA_DEVICE Row(const Problem& p, const Slab& slab, const Dropout& dropout, const float* products)
      : query(query_of(p, slab, blockIdx.x)),
        offset(std::int64_t{blockIdx.x} * slab.pitch()),
        p_(p),
        slab_(slab),
        dropout_(dropout),
        draws_(dropout.row(query.b, query.head, query.row)),
        products_(products + offset),
        alibi_slope_(slope_of(p, query.head)) {
    const Band band = p.band(query.b);
    if (query.row < band.seq_q) {
      seen_ = band.keys(query.row);
      prefix_ = band.prefix_end();
    }
    diagonal_ = band.diagonal(query.row);
    const float sink = p.sinks ? *p.sinks.row<const float>(query.head, 0, 0) : -kInfinity;
    float top = sink;
    for_each_column([&](int column) { top = fmaxf(top, score(column)); });
    shift = finite_or_zero(block_reduce(top, [](float a, float b) { return fmaxf(a, b); }));
    sink_weight = expf(sink - shift);
  }

  // This thread's share: of the row's chosen keys if it has indices, and else of the slab's.
  template <class Body>
  SDPA_DEVICE void for_each_column(const Body& body) const {
    const auto* chosen =
        p_.indices ? p_.indices.row<const std::int32_t>(query.b, query.row, 0) : nullptr;
    const unsigned count = p_.indices ? p_.topk : slab_.keys;
    for (unsigned i = threadIdx.x; i < count; i += blockDim.x) {
      const int column = p_.indices ? chosen[i] - slab_.first_key : static_cast<int>(i);
      if (column >= 0 && column < slab_.keys) body(column);
    }
  }

  // This thread's share of the slab's other columns, found a run at a time. The whole block calls
  // this.
  template <class Body>
  SDPA_DEVICE void for_each_unchosen(const Body& body) const {
    constexpr unsigned kRun = 4096;
    __shared__ bool chosen[kRun];
    const unsigned keys = p_.indices ? slab_.keys : 0;
    for (unsigned first = 0; first < keys; first += kRun) {
      const unsigned count = min(keys - first, kRun);
      for (unsigned i = threadIdx.x; i < count; i += blockDim.x) chosen[i] = false;
      __syncthreads();
      for_each_column([&](unsigned column) {
        if (column - first < count) chosen[column - first] = true;
      });
      __syncthreads();
      for (unsigned i = threadIdx.x; i < count; i += blockDim.x) {
        if (!chosen[i]) body(static_cast<int>(first + i));
      }
    }
  }

  SDPA_DEVICE bool sees(int column) const {
    const int key = slab_.first_key + column;
    return key < prefix_ || (key >= seen_.begin && key < seen_.end);
  }

  SDPA_DEVICE float weight(int column) const { return expf(score(column) - shift); }

  // What dropout multiplies a weight by, before its scale.
  SDPA_DEVICE float kept(int column) const {
    return !dropout_ || dropout_.keeps(draws_, slab_.first_key + column) ? 1.0F : 0.0F;
  }

  // The derivative of a score by its product.
  SDPA_DEVICE float slope(int column) const {
    if (p_.softcap == 0) return p_.scale;
    const float t = squashed(column);
    return p_.scale * (1 - t * t);
  }

  Query query;
  std::int64_t offset;  // in the slab's matrices
  float shift = 0;      // the largest score
  float sink_weight = 0;

 private:
  SDPA_DEVICE float squashed(int column) const {
    return tanhf(products_[column] * (p_.scale / p_.softcap));
  }

  // __fmul_rn is never fused with what follows, so each pass finds the same score.
  SDPA_DEVICE float score(int column) const {
    if (!sees(column)) return -kInfinity;
    const float scaled = p_.softcap == 0 ? __fmul_rn(p_.scale, products_[column])
                                         : __fmul_rn(p_.softcap, squashed(column));
    const int key = slab_.first_key + column;
    const float biased = fmaf(-alibi_slope_, fabsf(static_cast<float>(diagonal_ - key)), scaled);
    return under_mask(biased, p_.mask, p_.mask.offset(query.b, query.head, query.row), key);
  }

  const Problem& p_;
  const Slab& slab_;
  const Dropout& dropout_;
  DropoutRow draws_;
  const float* products_;
  float alibi_slope_;
  KeyRange seen_;
  int prefix_ = 0;
  int diagonal_ = 0;
};

SDPA_DEVICE float inverse_of(float sum) { return sum == 0 ? 0.0F : 1 / sum; }

__global__ __launch_bounds__(kMostWarps* kWarpSize) void softmax_kernel(
    const __grid_constant__ Problem p, const Slab slab, const Dropout dropout,
    const float* products, void* weights, DType dtype, float* factors) {
  const Row row(p, slab, dropout, products);
  const Elements written{weights, dtype, row.offset};
  row.for_each_unchosen([&](int column) { written.store(column, 0); });
  float sum = 0;
  row.for_each_column([&](int column) {
    const float weight = row.weight(column);
    sum += weight;
    written.store(column, weight * row.kept(column));
  });
  sum = block_sum(sum) + row.sink_weight;
  if (threadIdx.x != 0) return;
  factors[blockIdx.x] = dropout.scale() * inverse_of(sum);
  if (p.lse) *p.lse.row<float>(row.query.b, row.query.head, row.query.row) = row.shift + logf(sum);
}

__global__ __launch_bounds__(kMostWarps* kWarpSize) void softmax_backward_kernel(
    const __grid_constant__ Problem p, const Slab slab, const Dropout dropout, float* products,
    float* gradients) {
  const Row row(p, slab, dropout, products);
  products += row.offset;
  gradients += row.offset;
  float sum = 0;
  float mean = 0;  // of the gradients, under the probabilities
  row.for_each_column([&](int column) {
    const float weight = row.weight(column);
    sum += weight;
    mean += weight * row.kept(column) * gradients[column];
  });
  const float inverse = inverse_of(block_sum(sum) + row.sink_weight);
  mean = block_sum(mean) * inverse;
  row.for_each_column([&](int column) {
    float gradient = 0;
    float dropped = 0;
    if (row.sees(column)) {
      const float probability = row.weight(column) * inverse * dropout.scale();
      gradient = row.slope(column) * probability * (row.kept(column) * gradients[column] - mean);
      dropped = probability * row.kept(column);
    }
    gradients[column] = gradient;
    products[column] = dropped;
  });
  row.for_each_unchosen([&](int column) { gradients[column] = products[column] = 0; });
}

Grid grid_of(const Slab& slab) {
  return {slab.all_rows(), kWarpSize * std::min(ceil_div(slab.keys, kKeysPerWarp), kMostWarps)};
}

}  // namespace

void softmax(const Problem& p, const Slab& slab, const SdpaCall& call, const float* products,
             void* weights, DType dtype, float* factors) {
  launch(softmax_kernel, grid_of(slab), stream_of(call), p, slab, Dropout(p.dropout, call.seed),
         products, weights, dtype, factors);
}

void softmax_backward(const Problem& p, const Slab& slab, const SdpaCall& call, float* products,
                      float* gradients) {
  launch(softmax_backward_kernel, grid_of(slab), stream_of(call), p, slab,
         Dropout(p.dropout, call.seed), products, gradients);
}

}  // namespace sdpa::kernels::cuda::math
