// The forward products run in the case's type and add up in fp32. The backward ones run in fp32,
// since their factors are normalised probabilities, which fp16 holds badly. Quantised tensors
// are turned into fp32 as they are gathered, in every call.
#include "kernels/cuda/math/plan.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "kernels/cuda/common/basics.cuh"
#include "kernels/cuda/common/key_rules.h"
#include "kernels/cuda/common/quantised.h"
#include "kernels/cuda/math/blas.h"
#include "kernels/cuda/math/copy.h"
#include "kernels/cuda/math/softmax.h"

namespace sdpa::kernels::cuda::math {
namespace {

constexpr std::int64_t kMostUnits = 32768;  // a batch of products is one axis of a grid
constexpr std::int64_t kBandRows = 1024;    // few enough to skip most of the hidden keys

// The size of the equal parts, none above `most` unless that is 0.
int part_of(std::int64_t count, std::int64_t most) {
  return static_cast<int>(ceil_div(count, ceil_div(count, std::max<std::int64_t>(most, 1))));
}

Slab largest_slab(const Problem& p, std::int64_t elements) {
  Slab slab{.keys = p.seq_kv};
  const std::int64_t dim = std::max(p.head_dim, p.head_dim_v);
  const std::int64_t width = std::max<std::int64_t>(slab.pitch(), dim);
  const std::int64_t rows = std::int64_t{p.seq_q} * p.group();
  slab.rows = part_of(rows, std::min(elements / width, KeyRules(p).hides() ? kBandRows : rows));
  const std::int64_t of_unit = std::max(slab.rows * width, p.seq_kv * dim);
  slab.units =
      part_of(std::int64_t{p.batch} * p.kv_heads, std::min(elements / of_unit, kMostUnits));
  return slab;
}

// At least one key, so that no product is empty.
void choose_keys(const Problem& p, Slab& slab) {
  const Query first = query_of(p, slab, 0);
  const Query last = query_of(p, slab, slab.all_rows() - 1);
  const KeyRules rules(p);
  int begin = p.seq_kv - 1;
  int end = 0;
  for (int b = first.b; b <= (p.lengths ? last.b : first.b); ++b) {
    const Lengths lengths = Lengths::of(p.host_band(b));
    if (first.row >= lengths.seq_q) continue;
    const KeyRange keys = rules.hull(lengths, first.row, std::min(last.row, lengths.seq_q - 1));
    begin = std::min(begin, keys.begin);
    end = std::max(end, keys.end);
  }
  slab.first_key = begin;
  slab.keys = std::max(end - begin, 1);
}

// Each inner list has the slabs of one set of units.
std::vector<std::vector<Slab>> slabs_of(const Problem& p, const Slab& largest) {
  const std::int64_t units = std::int64_t{p.batch} * p.kv_heads;
  const std::int64_t rows = std::int64_t{p.seq_q} * p.group();
  std::vector<std::vector<Slab>> sets;
  for (std::int64_t unit = 0; unit < units; unit += largest.units) {
    std::vector<Slab>& set = sets.emplace_back();
    for (std::int64_t row = 0; row < rows; row += largest.rows) {
      set.push_back({unit, static_cast<int>(std::min<std::int64_t>(largest.units, units - unit)),
                     row, static_cast<int>(std::min<std::int64_t>(largest.rows, rows - row))});
      choose_keys(p, set.back());
    }
  }
  return sets;
}

// Whether cuBLAS can read K or V where it is: the units must be one stride apart.
bool is_batch(const Problem& p, const Tensor& cache, DType dtype) {
  return cache.dtype == dtype && p.page_size == 0 && cache.stride[2] >= values_in_row(cache) &&
         cache.stride[2] <= std::numeric_limits<int>::max() &&
         (p.batch == 1 || p.kv_heads == 1 || cache.stride[0] == p.kv_heads * cache.stride[1]);
}

// cuBLAS multiplies bf16 into fp32 only from sm_80 on.
DType forward_type(const Problem& p) {
  if (p.is_quantised()) return DType::fp32;
  return p.dtype() == DType::bf16 && device_properties().capability < 80 ? DType::fp32 : p.dtype();
}

class MathPlan : public Plan {
 public:
  MathPlan(const Problem& problem, std::int64_t slab_elements)
      : p_(problem), largest_(largest_slab(p_, slab_elements)), sets_(slabs_of(p_, largest_)) {
    const bool trains = p_.pass != SDPA_PASS_FORWARD;
    const DType widest = trains ? DType::fp32 : dtype_;
    const auto per_row = [&](std::int64_t columns, DType dtype = DType::fp32) {
      return DeviceBuffer(largest_.all_rows() * columns * size_of(dtype));
    };
    const auto per_key = [&](const Tensor& cache, bool needed) {
      const std::int64_t keys = needed ? std::int64_t{largest_.units} * p_.seq_kv : 0;
      return DeviceBuffer(keys * values_in_row(cache) * size_of(widest));
    };
    q_ = per_row(p_.head_dim, widest);
    out_ = per_row(p_.head_dim_v);
    factors_ = per_row(1);
    scores_ = per_row(largest_.pitch());
    weights_ = per_row(largest_.pitch(), widest);
    k_ = per_key(p_.k, !is_batch(p_, p_.k, widest));
    v_ = per_key(p_.v, !is_batch(p_, p_.v, widest));
    grad_k_ = per_key(p_.k, trains);
    grad_v_ = per_key(p_.v, trains);
  }

  void forward(const SdpaCall& call) override {
    begin(call);
    for (const std::vector<Slab>& set : sets_) {
      const Matrices k = keys_of(set[0], p_.k, dtype_, k_, p_.k_scale);
      const Matrices v = keys_of(set[0], p_.v, dtype_, v_, p_.v_scale);
      for (const Slab& s : set) {
        const Matrices q = queries_of(s, p_.q, dtype_, q_, p_.q_scale);
        const Matrices scores = dot_with_keys(s, q, k, scores_);
        softmax(p_, s, call, scores_.as<float>(), weights_.as(), dtype_, factors_.as<float>());
        const Matrices weights{weights_.as(), dtype_, scores.row_stride, scores.unit_stride};
        weigh_keys(s, weights, v, out_, p_.out, factors_.as<float>());
      }
    }
  }

  void backward(const SdpaCall& call) override {
    begin(call);
    for (const std::vector<Slab>& set : sets_) {
      const Matrices k = keys_of(set[0], p_.k, DType::fp32, k_);
      const Matrices v = keys_of(set[0], p_.v, DType::fp32, v_);
      const Matrices grad_k = zeros(set[0], p_.head_dim, grad_k_);
      const Matrices grad_v = zeros(set[0], p_.head_dim_v, grad_v_);
      for (const Slab& s : set) {
        const Matrices q = queries_of(s, p_.q, DType::fp32, q_);
        const Matrices grad_out = queries_of(s, p_.grad_out, DType::fp32, out_);
        const Matrices probabilities = dot_with_keys(s, q, k, scores_);
        const Matrices gradients = dot_with_keys(s, grad_out, v, weights_);
        softmax_backward(p_, s, call, scores_.as<float>(), weights_.as<float>());
        add_to_keys(s, probabilities, grad_out, grad_v);
        add_to_keys(s, gradients, q, grad_k);
        weigh_keys(s, gradients, k, q_, p_.grad_q, nullptr);  // Q has served
      }
      copy(p_, set[0], {Copy::keys, Copy::scatter, p_.grad_k, grad_k}, stream_);
      copy(p_, set[0], {Copy::keys, Copy::scatter, p_.grad_v, grad_v}, stream_);
    }
  }

 private:
  void begin(const SdpaCall& call) {
    stream_ = stream_of(call);
    blas_.use_stream(stream_);
  }

  // [units, seq_kv, dim]
  Matrices keys_of(const Slab& s, const Tensor& cache, DType dtype, const DeviceBuffer& buffer,
                   const Tensor& scales = {}) {
    if (is_batch(p_, cache, dtype)) {
      const std::int64_t unit_stride = cache.stride[p_.kv_heads == 1 ? 0 : 1];
      return Matrices{cache.data, dtype, cache.stride[2], unit_stride}.after(s.first_unit *
                                                                             unit_stride);
    }
    const Matrices keys = dense(buffer.as(), dtype, p_.seq_kv, values_in_row(cache));
    copy(p_, s, {Copy::keys, Copy::gather, cache, keys, nullptr, scales}, stream_);
    return keys;
  }

  // [units, rows, dim]
  Matrices queries_of(const Slab& s, const Tensor& from, DType dtype, const DeviceBuffer& buffer,
                      const Tensor& scales = {}) {
    const Matrices rows = dense(buffer.as(), dtype, s.rows, values_in_row(from));
    copy(p_, s, {Copy::queries, Copy::gather, from, rows, nullptr, scales}, stream_);
    return rows;
  }

  // [units, seq_kv, dim]
  Matrices zeros(const Slab& s, int dim, const DeviceBuffer& buffer) {
    const Matrices sums = dense(buffer.as(), DType::fp32, p_.seq_kv, dim);
    check(cudaMemsetAsync(sums.data, 0, s.units * sums.unit_stride * sizeof(float), stream_),
          "cudaMemsetAsync");
    return sums;
  }

  // rows * transpose(cache), as [units, rows, pitch]
  Matrices dot_with_keys(const Slab& s, const Matrices& rows, const Matrices& cache,
                         const DeviceBuffer& buffer) {
    const Matrices products = dense(buffer.as(), DType::fp32, s.rows, s.pitch());
    blas_.multiply({s.units, s.rows, s.keys, static_cast<int>(rows.row_stride)}, {rows},
                   {cache.from_row(s.first_key), true}, products);
    return products;
  }

  // to = factors * weights * cache, by way of `buffer`
  void weigh_keys(const Slab& s, const Matrices& weights, const Matrices& cache,
                  const DeviceBuffer& buffer, const Tensor& to, const float* factors) {
    const Matrices rows = dense(buffer.as(), DType::fp32, s.rows, values_in_row(to));
    blas_.multiply({s.units, s.rows, values_in_row(to), s.keys}, {weights},
                   {cache.from_row(s.first_key)}, rows);
    copy(p_, s, {Copy::queries, Copy::scatter, to, rows, factors}, stream_);
  }

  // sums += transpose(weights) * rows
  void add_to_keys(const Slab& s, const Matrices& weights, const Matrices& rows,
                   const Matrices& sums) {
    blas_.multiply({s.units, s.keys, static_cast<int>(rows.row_stride), s.rows}, {weights, true},
                   {rows}, sums.from_row(s.first_key), 1);
  }

  Problem p_;
  DType dtype_ = forward_type(p_);  // of the forward products' factors
  Slab largest_;
  std::vector<std::vector<Slab>> sets_;
  Blas blas_;
  cudaStream_t stream_ = nullptr;
  DeviceBuffer q_, out_, factors_;  // out_ holds dO in the backward pass
  DeviceBuffer scores_, weights_;   // weights_ holds their gradients in the backward pass
  DeviceBuffer k_, v_, grad_k_, grad_v_;
};

}  // namespace

std::unique_ptr<Plan> make_plan(const Problem& problem, std::int64_t slab_elements) {
  return std::make_unique<MathPlan>(problem, slab_elements);
}

}  // namespace sdpa::kernels::cuda::math
