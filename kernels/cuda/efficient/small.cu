// The forward kernel for at most 64 keys and dimensions, in 16 bits.
//
// Such a call lasts about one trip to memory, so a warp takes 16 packed rows with all their keys,
// starts every load at once, straight into the operands' registers, and needs no shared memory,
// barrier or loop. Two permutations that leave the result alone make those loads wide:
//   - Q and K order head_dim alike, so a thread's 8 neighbouring elements serve as two mma steps;
//   - column g of product m is column 4 g + m of V, which leaves a thread 8 neighbouring outputs.
#include <algorithm>

#include "kernels/cuda/common/launch.h"
#include "kernels/cuda/common/ptx/mma.cuh"
#include "kernels/cuda/common/scores.cuh"
#include "kernels/cuda/efficient/forward.h"

namespace sdpa::kernels::cuda::efficient {
namespace {

constexpr int kWarps = 4;
constexpr int kLargest = 64;
constexpr std::int64_t kMaxStride = std::int64_t{1} << 24;  // 64 rows of it stay within an int

// A tensor of 16-bit elements. The arguments are kept few, as each line of them is a cache miss.
struct View {
  std::uint16_t* data;
  int batch_stride, head_stride, row_stride;

  explicit View(const Tensor& tensor)
      : data(static_cast<std::uint16_t*>(tensor.data)),
        batch_stride(static_cast<int>(tensor.stride[0])),
        head_stride(static_cast<int>(tensor.stride[1])),
        row_stride(static_cast<int>(tensor.stride[2])) {}

  SDPA_DEVICE std::uint16_t* row(int batch, int head, int index) const {
    return data + std::int64_t{batch} * batch_stride + std::int64_t{head} * head_stride +
           std::int64_t{index} * row_stride;
  }
};

struct SmallCall {
  int warps;
  Divisor tiles, kv_heads, group;
  Lengths lengths;
  KeyRules rules;
  int head_dim, head_dim_v;
  View q, k, v, out;
  float scale, softcap;
  const float* slopes;  // null without ALiBi
  RowFinisher finisher;
  Dropout dropout;
  Tensor mask;
};

// One 32-column chunk of each operand.
template <int Keys>
struct Chunk {
  uint4 q[2] = {};
  uint4 k[Keys / 8];
  uint2 v[Keys / 4];  // of the keys that are this thread's columns of the scores
};

// Keys and columns past the end repeat real ones. They meet zeros, or are never stored.
template <int Keys>
SDPA_DEVICE void load_chunk(Chunk<Keys>& chunk, const SmallCall& call, int batch, int kv_head,
                            const Query (&queries)[2], int first_column) {
  const int last_key = call.lengths.seq_kv - 1;
  const int column = first_column + 4 * quad_column();
  const std::uint16_t* k = call.k.row(batch, kv_head, 0) + min(column, call.head_dim - 8);
  const std::uint16_t* v =
      call.v.row(batch, kv_head, 0) + min(first_column + 4 * row_of(0), call.head_dim_v - 4);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const std::uint16_t* q = call.q.row(batch, queries[half].head, queries[half].row) + column;
    if (column < call.head_dim) chunk.q[half] = __ldg(reinterpret_cast<const uint4*>(q));
  }
#pragma unroll
  for (int i = 0; i < Keys / 8; ++i) {
    const int key = min(8 * i + row_of(0), last_key);
    chunk.k[i] = __ldg(reinterpret_cast<const uint4*>(k + key * call.k.row_stride));
  }
#pragma unroll
  for (int i = 0; i < Keys / 4; ++i) {
    const int key = min(8 * (i / 2) + quad_column() + i % 2, last_key);
    chunk.v[i] = __ldg(reinterpret_cast<const uint2*>(v + key * call.v.row_stride));
  }
}

template <class T, int Keys>
SDPA_DEVICE void multiply_keys(float (&s)[Keys / 2], const Chunk<Keys>& chunk) {
  const uint4(&q)[2] = chunk.q;
  const std::uint32_t a[] = {q[0].x, q[1].x, q[0].y, q[1].y, q[0].z, q[1].z, q[0].w, q[1].w};
#pragma unroll
  for (int i = 0; i < Keys / 8; ++i) {
    const std::uint32_t b[] = {chunk.k[i].x, chunk.k[i].y, chunk.k[i].z, chunk.k[i].w};
    mma<T>(&s[4 * i], a, b);
    mma<T>(&s[4 * i], a + 4, b + 2);
  }
}

template <class T, int Keys>
SDPA_DEVICE void multiply_values(float (&out)[4][4], const std::uint32_t (&weights)[Keys / 4],
                                 const Chunk<Keys>& chunk) {
#pragma unroll
  for (int i = 0; i < Keys / 4; i += 4) {
#pragma unroll
    for (int m = 0; m < 4; ++m) {
      const auto word = [&](int key) { return m < 2 ? chunk.v[i + key].x : chunk.v[i + key].y; };
      const unsigned halves = m % 2 == 0 ? 0x5410 : 0x7632;
      const std::uint32_t b[] = {__byte_perm(word(0), word(1), halves),
                                 __byte_perm(word(2), word(3), halves)};
      mma<T>(out[m], &weights[i], b);
    }
  }
}

template <class T>
SDPA_DEVICE uint4 pack_half(const float (&out)[4][4], int half, float factor) {
  const auto word = [&](int m, int i) {
    return pack<T>(out[m][2 * half + i] * factor, out[m + 1][2 * half + i] * factor);
  };
  return {word(0, 0), word(2, 0), word(0, 1), word(2, 1)};
}

// Bit i is set where element i of the weights is dropped. As floats, these would not fit beside the
// operands in the largest kernel's registers.
template <int N>
SDPA_DEVICE std::uint32_t dropped_bits(const Dropout& dropout, int batch,
                                       const Query (&queries)[2]) {
  float kept[N];
#pragma unroll
  for (float& one : kept) one = 1;
  dropout.apply(kept, 0,
                {dropout.row(batch, queries[0].head, queries[0].row),
                 dropout.row(batch, queries[1].head, queries[1].row)});
  std::uint32_t bits = 0;
#pragma unroll
  for (int i = 0; i < N; ++i) bits |= kept[i] == 0 ? 1U << i : 0;
  return bits;
}

// The smallest keeps to 128 registers, so that 16 warps a multiprocessor start their loads at once.
template <class T, int Keys, int Chunks>
__global__ void __launch_bounds__(kWarps* kWarpSize, Keys* Chunks == 32 ? 4 : 0)
    attend_small(const __grid_constant__ SmallCall call) {
  const int warp = static_cast<int>(blockIdx.x) * kWarps + warp_index();
  if (warp >= call.warps) return;
  const int batch = call.kv_heads.quotient(call.tiles.quotient(warp));
  const int kv_head = call.kv_heads.remainder(call.tiles.quotient(warp));
  const int first_row = call.tiles.remainder(warp) * kTileRows;
  const int rows = call.lengths.seq_q * call.group.value() - first_row;
  const Query queries[] = {unpack(call.group, kv_head, first_row + min(row_of(0), rows - 1)),
                           unpack(call.group, kv_head, first_row + min(row_of(1), rows - 1))};
  Chunk<Keys> chunks[Chunks];
#pragma unroll
  for (int c = 0; c < Chunks; ++c) {
    load_chunk(chunks[c], call, batch, kv_head, queries, c * kColumnChunk);
  }

  // What needs none of those loads is done while they are under way.
  const std::uint32_t dropped =
      call.dropout ? dropped_bits<Keys / 2>(call.dropout, batch, queries) : 0;
  float bias[Keys / 2] = {};
  if (call.mask) {
    add_mask<T>(bias, call.mask,
                {call.mask.offset(batch, queries[0].head, queries[0].row),
                 call.mask.offset(batch, queries[1].head, queries[1].row)},
                0, call.lengths.seq_kv);
  }
  if (call.rules.hides() || call.lengths.seq_kv < Keys) {
    hide_outside(bias, 0,
                 {call.rules.keys(call.lengths, queries[0].row),
                  call.rules.keys(call.lengths, queries[1].row)},
                 call.rules.prefix());
  }

  float s[Keys / 2] = {};
#pragma unroll
  for (int c = 0; c < Chunks; ++c) multiply_keys<T>(s, chunks[c]);
  if (call.softcap != 0) cap_scores(s, call.scale, call.softcap);
#pragma unroll
  for (int i = 0; i < Keys / 2; ++i) s[i] = fmaf(s[i], call.softcap != 0 ? 1 : call.scale, bias[i]);
  // Any earlier, the largest kernel would spill.
  if (call.slopes != nullptr) {
    add_alibi(s, 0,
              {call.rules.diagonal(call.lengths, queries[0].row),
               call.rules.diagonal(call.lengths, queries[1].row)},
              {__ldg(call.slopes + queries[0].head), __ldg(call.slopes + queries[1].head)});
  }
  OnlineSoftmax softmax;
  float unused[2];
  softmax.update<false>(s, 1, unused);
#pragma unroll
  for (int i = 0; i < Keys / 2; ++i) s[i] = (dropped >> i & 1) != 0 ? 0 : s[i];
  std::uint32_t weights[Keys / 4];
  pack_fragment<T>(weights, s);

  float out[Chunks][4][4] = {};
#pragma unroll
  for (int c = 0; c < Chunks; ++c) multiply_values<T>(out[c], weights, chunks[c]);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const bool real = row_of(half) < rows;
    const float factor = call.finisher.finish(softmax.total(half, 1), batch, queries[half],
                                              real && quad_column() == 0);
    std::uint16_t* row = call.out.row(batch, queries[half].head, queries[half].row);
#pragma unroll
    for (int c = 0; c < Chunks; ++c) {
      const int column = c * kColumnChunk + 4 * quad_column();
      if (real && column < call.head_dim_v) {
        *reinterpret_cast<uint4*>(row + column) = pack_half<T>(out[c], half, factor);
      }
    }
  }
}

template <class T>
auto small_kernel(const Problem& p) {
  const bool narrow = std::max(p.head_dim, p.head_dim_v) <= kColumnChunk;
  if (p.seq_kv <= 32) return narrow ? attend_small<T, 32, 1> : attend_small<T, 32, 2>;
  return narrow ? attend_small<T, 64, 1> : attend_small<T, 64, 2>;
}

int tiles_of(const Problem& p) { return ceil_div(p.seq_q * p.group(), kTileRows); }
std::int64_t warps_of(const Problem& p) { return std::int64_t{p.batch} * p.kv_heads * tiles_of(p); }

}  // namespace

bool is_small(const Geometry& geometry) {
  const Problem& p = geometry.p;
  const auto is_compact = [](const Tensor& tensor) {
    return std::max(tensor.stride[0], tensor.stride[1]) <= kMaxBlocks &&
           tensor.stride[2] <= kMaxStride;
  };
  return size_of(p.dtype()) == 2 && std::max({p.seq_kv, p.head_dim, p.head_dim_v}) <= kLargest &&
         geometry.aligned && p.page_size == 0 && p.host_lengths == nullptr &&
         warps_of(p) <= kMaxBlocks - kWarps && is_compact(p.q) && is_compact(p.k) &&
         is_compact(p.v) && is_compact(p.out);
}

void run_small(const Geometry& geometry, const RowFinisher& finisher, const Dropout& dropout,
               cudaStream_t stream) {
  const Problem& p = geometry.p;
  const SmallCall call{.warps = static_cast<int>(warps_of(p)),
                       .tiles = Divisor(tiles_of(p)),
                       .kv_heads = Divisor(p.kv_heads),
                       .group = geometry.group,
                       .lengths = {p.seq_q, p.seq_kv},
                       .rules = geometry.rules,
                       .head_dim = p.head_dim,
                       .head_dim_v = p.head_dim_v,
                       .q = View(p.q),
                       .k = View(p.k),
                       .v = View(p.v),
                       .out = View(p.out),
                       .scale = p.scale,
                       .softcap = p.softcap,
                       .slopes = static_cast<const float*>(p.alibi_slopes.data),
                       .finisher = finisher,
                       .dropout = dropout,
                       .mask = p.mask};
  launch(with_half_type(p.dtype(), [&]<class T>(T) { return small_kernel<T>(p); }),
         {.blocks = ceil_div(call.warps, kWarps), .threads = kWarps * kWarpSize}, stream, call);
}

}  // namespace sdpa::kernels::cuda::efficient
