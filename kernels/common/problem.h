// The ABI's problem as plain values, which can be passed to a CUDA kernel.
#pragma once

#include <sdpa_bench/backend.h>

#include <cstdint>

#include "kernels/common/dtype.h"

#ifdef __CUDACC__
#define SDPA_HOST_DEVICE __host__ __device__
#else
#define SDPA_HOST_DEVICE
#endif

namespace sdpa::kernels {

// Axes that the role lacks come last, with size 1 and stride 0.
struct Tensor {
  void* data = nullptr;
  DType dtype = DType::none;
  std::int64_t shape[4] = {1, 1, 1, 1};
  std::int64_t stride[4] = {};

  // Whether the case has this tensor. In `accept` it has no data yet.
  SDPA_HOST_DEVICE explicit operator bool() const { return dtype != DType::none; }

  SDPA_HOST_DEVICE std::int64_t offset(std::int64_t b, std::int64_t h, std::int64_t row) const {
    return b * stride[0] + h * stride[1] + row * stride[2];
  }
  template <class T>
  SDPA_HOST_DEVICE T* row(std::int64_t b, std::int64_t h, std::int64_t index) const {
    return static_cast<T*>(data) + offset(b, h, index);
  }
};

// Keys [begin, end), with 0 <= begin <= end.
struct KeyRange {
  int begin = 0;
  int end = 0;
};

// Which keys the rows of one batch entry see, before any mask or indices: a range whose two ends
// grow with the row, and the prefix.
struct Band {
  int seq_q = 0;
  int seq_kv = 0;
  int causal = SDPA_CAUSAL_NONE;
  int window = 0;
  int window_left = -1, window_right = -1;  // only without causality
  int chunk = 0;
  int prefix = 0;

  SDPA_HOST_DEVICE int diagonal(int row) const {
    return causal == SDPA_CAUSAL_TOP_LEFT ? row : row + seq_kv - seq_q;
  }
  // Without the prefix.
  SDPA_HOST_DEVICE KeyRange keys(int row) const {
    const int d = diagonal(row);
    int begin = 0, end = seq_kv;
    if (causal != SDPA_CAUSAL_NONE) {
      end = d + 1;
      if (window > 0) begin = end - window;
    } else {
      if (window_left >= 0) begin = d - window_left;
      if (window_right >= 0 && window_right < seq_kv - d) end = d + 1 + window_right;
    }
    if (chunk > 0) {
      if (d < 0) return {0, 0};
      const int first = d - d % chunk;
      if (begin < first) begin = first;
      if (end - first > chunk) end = first + chunk;
    }
    return {clamp(begin), clamp(end)};
  }
  SDPA_HOST_DEVICE int prefix_end() const { return clamp(prefix); }

 private:
  SDPA_HOST_DEVICE int clamp(int key) const {
    if (key < 0) return 0;
    return key < seq_kv ? key : seq_kv;
  }
};

// Every size is at most 2^30, so that sums of two fit an int. Products need 64 bits.
struct Problem {
  int batch = 0, heads = 0, kv_heads = 0, seq_q = 0, seq_kv = 0, head_dim = 0, head_dim_v = 0;
  int pass = SDPA_PASS_FORWARD;
  int causal = SDPA_CAUSAL_NONE;
  int window = 0;
  int window_left = -1, window_right = -1, chunk = 0, prefix = 0, topk = 0, topk_block = 1;
  int page_size = 0;
  float scale = 0, dropout = 0, softcap = 0;
  const std::int32_t* host_lengths = nullptr;
  Tensor q, k, v, mask, out, lse, sinks, lengths, page_table, grad_out, grad_q, grad_k, grad_v;
  Tensor state, alibi_slopes, indices;
  Tensor q_scale, k_scale, v_scale;  // `key_offset` finds a key's scales too
  int kv_scale = SDPA_KV_SCALE_NONE;

  SDPA_HOST_DEVICE DType dtype() const { return q.dtype; }
  SDPA_HOST_DEVICE bool is_quantised() const { return kv_scale != SDPA_KV_SCALE_NONE; }
  SDPA_HOST_DEVICE int group() const { return heads / kv_heads; }

  // Reads `lengths`, so call it where the tensors are.
  SDPA_HOST_DEVICE Band band(int b) const {
    return band_from(static_cast<const std::int32_t*>(lengths.data), b);
  }
  Band host_band(int b) const { return band_from(host_lengths, b); }

  // The offset of a key's row in `cache` (k or v), paged or not. Call it where the tensors are.
  SDPA_HOST_DEVICE std::int64_t key_offset(const Tensor& cache, int b, int kv_head, int key) const {
    if (page_size == 0) return cache.offset(b, kv_head, key);
    return cache.offset(*page_table.row<const std::int32_t>(b, key / page_size, 0), kv_head,
                        key % page_size);
  }

 private:
  SDPA_HOST_DEVICE Band band_from(const std::int32_t* pairs, std::int64_t b) const {
    const int rows = pairs == nullptr ? seq_q : pairs[2 * b];
    const int keys = pairs == nullptr ? seq_kv : pairs[2 * b + 1];
    return {rows, keys, causal, window, window_left, window_right, chunk, prefix};
  }
};

}  // namespace sdpa::kernels
