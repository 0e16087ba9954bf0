#include "kernels/cpu/math/slice.h"

#include <cblas.h>

#include <algorithm>
#include <limits>

#include "kernels/cpu/common/chosen_keys.h"
#include "kernels/cpu/common/dropout.h"
#include "kernels/cpu/common/rows.h"

namespace sdpa::kernels::math {
namespace {

constexpr int kChunkKeys = 512;  // widened at a time: few enough to stay in the cache
constexpr float kHidden = -std::numeric_limits<float>::infinity();

int dim_of(const Tensor& tensor) {
  return static_cast<int>(tensor.shape[3]) * (tensor.dtype == DType::int4 ? 2 : 1);
}

std::vector<float> matrix(std::int64_t rows, std::int64_t columns, bool needed = true) {
  return std::vector<float>(needed ? rows * columns : 0);
}

}  // namespace

SliceWorker::SliceWorker(const Problem& problem, int max_rows)
    : p_(problem),
      columns_(problem),
      q_(matrix(max_rows, p_.head_dim)),
      out_(matrix(max_rows, p_.head_dim_v)),
      grad_q_(matrix(max_rows, p_.head_dim, p_.pass != SDPA_PASS_FORWARD)),
      scores_(matrix(max_rows, p_.seq_kv)),
      grad_scores_(matrix(max_rows, p_.seq_kv, p_.pass != SDPA_PASS_FORWARD)),
      bias_(p_.seq_kv),
      slopes_(matrix(1, p_.seq_kv, p_.pass != SDPA_PASS_FORWARD && p_.softcap != 0)),
      chunk_(matrix(std::min(kChunkKeys, p_.seq_kv), std::max(p_.head_dim, p_.head_dim_v))),
      inverse_sums_(max_rows) {}

int SliceWorker::head_of(int i) const {
  return slice_.kv_head * p_.group() + static_cast<int>((slice_.first + i) % p_.group());
}

int SliceWorker::query_of(int i) const { return static_cast<int>((slice_.first + i) / p_.group()); }

std::span<float> SliceWorker::row_of(std::vector<float>& matrix, int i) const {
  return std::span(matrix).subspan(static_cast<std::size_t>(i) * columns_.size(), columns_.size());
}

void SliceWorker::select(const Slice& slice) {
  slice_ = slice;
  band_ = p_.band(slice.b);
  columns_.select(p_, slice.b, query_of(0), query_of(slice.rows - 1));
}

void SliceWorker::load(const Tensor& tensor, std::vector<float>& rows) const {
  for (int i = 0; i < slice_.rows; ++i) {
    cpu::load_row(tensor, tensor.offset(slice_.b, head_of(i), query_of(i)), dim_of(tensor),
                  &rows[i * tensor.shape[3]]);
  }
}

void SliceWorker::load_queries() {
  load(p_.q, q_);
  for (int i = 0; p_.q_scale && i < slice_.rows; ++i) {
    cpu::scale_row(p_.q_scale, p_.q_scale.offset(slice_.b, head_of(i), query_of(i)), p_.head_dim,
                   &q_[i * p_.q.shape[3]]);
  }
}

void SliceWorker::store(const Tensor& tensor, const std::vector<float>& rows) const {
  for (int i = 0; i < slice_.rows; ++i) {
    cpu::store_row(tensor, tensor.offset(slice_.b, head_of(i), query_of(i)), dim_of(tensor),
                   &rows[i * tensor.shape[3]]);
  }
}

// Calls use(column, count, data, stride) with the slice's keys or values as fp32 matrices.
template <class Use>
void SliceWorker::for_each_chunk(const Tensor& cache, const Use& use) {
  const int dim = dim_of(cache);
  const Tensor& scales = &cache == &p_.k ? p_.k_scale : p_.v_scale;
  const bool in_place = cache.dtype == DType::fp32 && p_.page_size == 0 && cache.stride[2] >= dim &&
                        cache.stride[2] <= std::numeric_limits<int>::max();
  for (int column = 0; column < columns_.size(); column += kChunkKeys) {
    const int count = std::min(kChunkKeys, columns_.size() - column);
    const auto keys = columns_.keys().subspan(column, count);
    if (const int key = keys.front(); in_place && keys.back() - key < count) {
      use(column, count, cache.row<const float>(slice_.b, slice_.kv_head, key), cache.stride[2]);
      continue;
    }
    for (int j = 0; j < count; ++j) {
      const auto offset_in = [&](const Tensor& tensor) {
        return p_.key_offset(tensor, slice_.b, slice_.kv_head, keys[j]);
      };
      float* row = &chunk_[std::int64_t{j} * dim];
      cpu::load_row(cache, offset_in(cache), dim, row);
      if (scales) cpu::scale_row(scales, offset_in(scales), dim, row);
    }
    use(column, count, chunk_.data(), dim);
  }
}

// matrix = rows * transpose(cache)
void SliceWorker::dot_with_keys(const std::vector<float>& rows, const Tensor& cache,
                                float* matrix) {
  const int dim = dim_of(cache);
  for_each_chunk(cache, [&](int column, int count, const float* data, int stride) {
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, slice_.rows, count, dim, 1, rows.data(),
                dim, data, stride, 0, matrix + column, columns_.size());
  });
}

// rows = matrix * cache
void SliceWorker::weigh_keys(const float* matrix, const Tensor& cache, std::vector<float>& rows) {
  const int dim = dim_of(cache);
  std::fill_n(rows.begin(), std::int64_t{slice_.rows} * dim, 0.F);
  for_each_chunk(cache, [&](int column, int count, const float* data, int stride) {
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, slice_.rows, dim, count, 1,
                matrix + column, columns_.size(), data, stride, 1, rows.data(), dim);
  });
}

// sums += transpose(matrix) * rows
void SliceWorker::add_to_keys(const float* matrix, const float* rows, int dim, float* sums) const {
  for (const KeyRun& run : columns_.runs()) {
    cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, run.count, dim, slice_.rows, 1,
                matrix + run.column, columns_.size(), rows, dim, 1,
                sums + std::int64_t{run.key} * dim, dim);
  }
}

// Adds ALiBi's term and the mask to these columns of row i.
void SliceWorker::add_biases(int i, KeyRange columns) {
  const int count = columns.end - columns.begin;
  if (count == 0) return;
  const int head = head_of(i), query = query_of(i);
  const std::span<float> scores = row_of(scores_, i).subspan(columns.begin, count);
  const auto keys = columns_.keys().subspan(columns.begin, count);
  if (p_.alibi_slopes) {
    add_alibi(scores, *p_.alibi_slopes.row<const float>(head, 0, 0), band_.diagonal(query),
              keys.data());
  }
  if (!p_.mask) return;
  if (keys.back() - keys.front() < count) {
    cpu::load_mask(p_.mask, slice_.b, head, query, keys.front(), count, bias_.data());
  } else {
    cpu::gather_mask(p_.mask, slice_.b, head, query, keys, bias_.data());
  }
  add(scores, bias_.data());
}

// Hides those of these columns of row i that its query has not chosen.
void SliceWorker::keep_chosen(int i, KeyRange columns) {
  const std::span<float> row = row_of(scores_, i);
  std::ranges::copy(row, bias_.begin());
  std::fill(row.begin() + columns.begin, row.begin() + columns.end, kHidden);
  for (const int key : cpu::chosen_keys(p_, slice_.b, query_of(i))) {
    row[columns_.of_chosen(key)] = bias_[columns_.of_chosen(key)];
  }
}

// Turns row i of products into the softmax's weights, not yet normalised, and zero where hidden.
Normaliser SliceWorker::weights(int i) {
  const KeyRange keys = band_.keys(query_of(i));
  const KeyRange band{columns_.before(keys.begin), columns_.before(keys.end)};
  const int prefix = columns_.before(band_.prefix_end());
  const KeyRange seen{prefix > 0 ? 0 : band.begin, std::max(band.end, prefix)};
  const std::span<float> row = row_of(scores_, i);
  std::ranges::fill(row.first(seen.begin), 0.F);
  std::ranges::fill(row.subspan(seen.end), 0.F);

  const std::span<float> scores = row.subspan(seen.begin, seen.end - seen.begin);
  scale_scores(scores, p_.scale, p_.softcap);
  if (!slopes_.empty()) softcap_slopes(row, p_.scale, p_.softcap, slopes_.data());
  add_biases(i, seen);
  if (p_.topk > 0) {
    keep_chosen(i, seen);
  } else if (prefix > 0 && band.begin > prefix) {
    std::ranges::fill(row.subspan(prefix, band.begin - prefix), kHidden);
  }
  return exponentiate(scores, p_.sinks ? *p_.sinks.row<const float>(head_of(i), 0, 0) : kHidden);
}

void SliceWorker::drop(int i, std::uint64_t seed, std::span<float> row) const {
  if (p_.dropout == 0) return;
  const cpu::DropoutStream stream = cpu::dropout_stream(seed, slice_.b, head_of(i), query_of(i));
  for (const KeyRun& run : columns_.runs()) {
    cpu::apply_dropout(stream, p_.dropout, run.key, run.count, &row[run.column]);
  }
}

void SliceWorker::forward(const Slice& slice, std::uint64_t seed) {
  select(slice);
  load_queries();
  dot_with_keys(q_, p_.k, scores_.data());
  for (int i = 0; i < slice.rows; ++i) {
    const Normaliser normaliser = weights(i);
    drop(i, seed, row_of(scores_, i));
    inverse_sums_[i] = normaliser.inverse_sum;
    if (p_.lse) *p_.lse.row<float>(slice.b, head_of(i), query_of(i)) = normaliser.log_sum_exp;
  }
  weigh_keys(scores_.data(), p_.v, out_);
  const std::size_t dim = p_.head_dim_v;
  for (int i = 0; i < slice.rows; ++i) {
    multiply(std::span(out_).subspan(i * dim, dim), inverse_sums_[i]);
  }
  store(p_.out, out_);
}

void SliceWorker::backward(const Slice& slice, std::uint64_t seed, KeyGradients& sums) {
  select(slice);
  load_queries();
  load(p_.grad_out, out_);
  dot_with_keys(q_, p_.k, scores_.data());
  dot_with_keys(out_, p_.v, grad_scores_.data());
  for (int i = 0; i < slice.rows; ++i) {
    const std::span<float> probabilities = row_of(scores_, i);
    const std::span<float> gradients = row_of(grad_scores_, i);
    multiply(probabilities, weights(i).inverse_sum);
    drop(i, seed, gradients);
    softmax_backward(gradients, probabilities.data());
    if (slopes_.empty()) {
      multiply(gradients, p_.scale);
    } else {
      multiply(gradients, slopes_.data());
    }
    drop(i, seed, probabilities);
  }
  add_to_keys(scores_.data(), out_.data(), p_.head_dim_v, sums.v.data());
  add_to_keys(grad_scores_.data(), q_.data(), p_.head_dim, sums.k.data());
  weigh_keys(grad_scores_.data(), p_.k, grad_q_);
  store(p_.grad_q, grad_q_);
}

}  // namespace sdpa::kernels::math
