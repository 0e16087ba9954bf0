// Attention for a slice of query rows whose scores fit in memory, all in fp32.
#pragma once

#include <span>
#include <vector>

#include "kernels/common/problem.h"
#include "kernels/cpu/math/columns.h"
#include "kernels/cpu/math/rows.h"

namespace sdpa::kernels::math {

// Rows [first, first + rows) of all the queries that read one key head. Row i is query
// i / group of head i % group of the group, so that one product serves the whole group.
struct Slice {
  int b = 0;
  int kv_head = 0;
  std::int64_t first = 0;
  int rows = 0;
};

// Sums over the slices of one key head.
struct KeyGradients {
  std::vector<float> k;  // [seq_kv, head_dim]
  std::vector<float> v;  // [seq_kv, head_dim_v]
};

// One thread's buffers, and the steps that use them.
class SliceWorker {
 public:
  SliceWorker(const Problem& problem, int max_rows);

  void forward(const Slice& slice, std::uint64_t seed);
  // Writes the slice's dQ, and adds its share of dK and dV to `sums`.
  void backward(const Slice& slice, std::uint64_t seed, KeyGradients& sums);

 private:
  int head_of(int i) const;
  int query_of(int i) const;
  std::span<float> row_of(std::vector<float>& matrix, int i) const;

  void select(const Slice& slice);
  void load(const Tensor& tensor, std::vector<float>& rows) const;
  void load_queries();
  void store(const Tensor& tensor, const std::vector<float>& rows) const;
  template <class Use>
  void for_each_chunk(const Tensor& cache, const Use& use);
  void dot_with_keys(const std::vector<float>& rows, const Tensor& cache, float* matrix);
  void weigh_keys(const float* matrix, const Tensor& cache, std::vector<float>& rows);
  void add_to_keys(const float* matrix, const float* rows, int dim, float* sums) const;
  void add_biases(int i, KeyRange columns);
  void keep_chosen(int i, KeyRange columns);
  Normaliser weights(int i);
  void drop(int i, std::uint64_t seed, std::span<float> row) const;

  Problem p_;
  Slice slice_;
  Band band_;
  Columns columns_;
  std::vector<float> q_, out_, grad_q_;      // [rows, dim]; out_ holds dO in the backward pass
  std::vector<float> scores_, grad_scores_;  // [rows, columns]
  std::vector<float> bias_, slopes_;         // [columns]
  std::vector<float> chunk_;                 // keys or values, gathered, widened and scaled
  std::vector<float> inverse_sums_;          // [rows]
};

}  // namespace sdpa::kernels::math
