// The forward kernel's loads and products, where K and V are codes with scales.
//
// Codes stay as they are in shared memory, and a warp turns 32 dims of them at a time into bf16 in
// its registers. That is exact for every format, and bf16 has fp32's range, so no code or scale
// can overflow. K's scales multiply the scores in fp32, and V's the weights before they are
// rounded. Beside fp16 or fp32, each query and weight is a sum of 2 or 3 bf16 parts, with a product
// for each. The format, the kind of scale and the parts are all branches, which keeps the kernels
// to two.
#pragma once

#include "kernels/cuda/common/code_pairs.cuh"
#include "kernels/cuda/common/codes.cuh"
#include "kernels/cuda/efficient/merge.cuh"
#include "kernels/cuda/efficient/products.cuh"

namespace sdpa::kernels::cuda::efficient {

static_assert(kColumnChunk == kScaleBlock);

inline constexpr int kMostParts = 3;

// Keys or values. Row c of `scales` has a float for each of them, for the dims of chunk c.
struct CodeTile {
  Tile codes, scales;

  SDPA_DEVICE CodeTile from_row(int key) const {
    return {codes.from_row(key), scales.from_byte(4 * key)};
  }
  // The scales of the keys of a fragment's elements i to i + 3.
  SDPA_DEVICE float2 scales_at(int chunk, int i) const {
    return shared_at<float2>(scales.row(chunk) + 4 * (quad_column() + column_step(i)));
  }
};

// A step's codes of K, those of V, the scales of K, and those of V.
struct CodeStage {
  TilePair codes;
  CodeTile scored, valued;

  SDPA_DEVICE CodeStage(const CacheLayout& cache, std::uint32_t address, int rows)
      : codes(cache, address, rows),
        scored{codes.scored, {codes.valued.row(rows), cache.by_block ? 4 * rows : 0}},
        valued{codes.valued, scored.scales.from_byte(4 * rows * cache.key_scales)} {}
};

// Rows of 2, 4 or 8 times 16 bytes load in *squares*: so many threads copy so many keys, each
// thread 16 bytes of every row. That is straight code, and one look-up serves codes and scales
// alike.
SDPA_DEVICE void copy_square(const Tile& to, const std::uint8_t* from, std::int64_t stride,
                             int side, int present) {
#pragma unroll
  for (int i = 0; i < kRowThreads; ++i) {
    if (i % 2 == 0 && i == side) break;
    copy_async(to.row(i), from, i < present);
    from += stride;
  }
}

// As load_keys. A scale that many keys share is copied for each, as if it were the key's own.
SDPA_DEVICE void load_codes(const ForwardCall& call, const CodeStage& to, const Work& work,
                            int first, int rows, int end) {
  const Geometry& g = call.geometry;
  const CacheLayout& cache = call.cache;
  const bool in_squares = cache.square > 0 && rows == static_cast<int>(blockDim.x);
  if (!in_squares) {
    load_keys<std::uint8_t>(g, cache, to.codes, work.batch, work.kv_head, first, rows, end);
  }
  // A block has a thread for each key of a step.
  const int row = static_cast<int>(threadIdx.x);
  if (row >= rows) return;
  const int within = in_squares ? row & (cache.square - 1) : 0;
  const int run = row - within;
  int page = work.batch;
  int key = min(first + run, end - 1);
  if (g.p.page_size > 0) {
    page = __ldg(g.p.page_table.row<const std::int32_t>(page, 0, 0) + g.page.quotient(key));
    key = g.page.remainder(key);
  }
  const auto copy = [&](const CodeTile& tile, const Tensor& codes, const Tensor& scales,
                        int count) {
    // Unsigned, the products take fewer instructions.
    const auto at = [&](const Tensor& tensor, unsigned index) {
      return tensor.offset(static_cast<unsigned>(page), static_cast<unsigned>(work.kv_head), index);
    };
    if (in_squares) {
      copy_square(tile.codes.from_row(run).from_byte(16 * within),
                  static_cast<const std::uint8_t*>(codes.data) + at(codes, key) + 16 * within,
                  codes.stride[2], cache.square, end - first - run);
    }
    const float* from = static_cast<const float*>(scales.data) + at(scales, key + within);
#pragma unroll 1
    for (int i = 0; i < count; ++i) {
      copy_word_async(tile.scales.row(i) + 4 * row, from + i, first + row < end);
    }
  };
  copy(to.scored, g.p.k, g.p.k_scale, cache.key_scales);
  copy(to.valued, g.p.v, g.p.v_scale, cache.value_scales);
}

// ldmatrix moves codes as if they were 16-bit elements, and one instruction turns the same code
// of two elements into a pair. So a chunk's dims come out of order: place 8 j + c has this dim. Q
// is stored in that order, and the output is put right at the end.
SDPA_DEVICE int dim_at(const CacheLayout& cache, int j, int c) {
  return cache.dtype == DType::int4 ? 4 * c + j : 16 * (j / 2) + 2 * c + j % 2;
}

SDPA_DEVICE int chunk_bytes(const CacheLayout& cache) {
  return cache.dtype == DType::int4 ? 16 : 32;
}

// From where this lane points ldmatrix for a chunk. Chunks of int4 are loaded twice over.
SDPA_DEVICE Tile own_codes(const CacheLayout& cache, const Tile& codes, int chunk) {
  const int bytes = chunk_bytes(cache);
  return codes.from_row(lane_index() % 16)
      .from_byte(bytes * chunk + lane_index() / 16 * (bytes - 16));
}

// 32 dims of 8 * Octets keys, as bf16. word[o][j] has places 8 j to 8 j + 7 of keys 8 o to 8 o + 7,
// as ldmatrix would give them, plain or transposed.
template <int Octets, bool Transposed>
struct CodeChunk {
  std::uint32_t word[Octets][4];

  // `own` is from own_codes.
  SDPA_DEVICE CodeChunk(const CacheLayout& cache, const Tile& own) {
    std::uint32_t loaded[Octets / 2][4];
#pragma unroll
    for (int i = 0; i < Octets / 2; ++i) {
      const std::uint32_t row = own.row(16 * i);
      Transposed ? load_matrices_transposed(loaded[i], row) : load_matrices(loaded[i], row);
    }
    const auto expand = [&](const auto& pair) {
#pragma unroll
      for (int i = 0; i < 4 * Octets; ++i) {
        const int octet = i / 4;
        word[octet][i % 4] = pair(loaded[octet / 2] + octet % 2, i % 4);
      }
    };
    if (cache.dtype == DType::int4) {
      expand([](const std::uint32_t* x, int j) { return int4_pair(x[0] >> 4 * j); });
    } else if (cache.dtype == DType::int8) {
      expand([](const std::uint32_t* x, int j) { return int8_pair(x[j & 2] >> 8 * (j % 2)); });
    } else {
      expand([&](const std::uint32_t* x, int j) {
        return fp8_pair(x[j & 2] << 8 * (1 - j % 2), cache.fp8);
      });
    }
  }
};

// Calls `body` with a value of the output's type.
template <class Body>
SDPA_DEVICE void with_output_type(const Geometry& g, const Body& body) {
  if (g.output_dtype() == DType::bf16) return body(Bfloat{});
  if (g.output_dtype() == DType::fp16) return body(Half{});
  body(float{});
}

// The block's queries, as a tile for each part. Under an fp8 Q, they are its codes.
SDPA_DEVICE void split_queries(const ForwardCall& call, const Work& work, const Tile& to) {
  const Geometry& g = call.geometry;
  const TileResults results(call, work);
  const unsigned per_row = g.key_shape.padded_dim / 4;
#pragma unroll 1
  for (unsigned i = threadIdx.x; i < call.tiling.rows() * per_row; i += blockDim.x) {
    const int row = static_cast<int>(i / per_row);
    const int first = static_cast<int>(i % per_row / 8 * kColumnChunk);
    const int c = static_cast<int>(i % 8);
    const Query query = results.query_at(row);
    float x[4] = {};
    const auto load = [&]<class T>(T, const auto& widen) {
      const T* from = g.p.q.row<const T>(work.batch, query.head, query.row);
      T loaded[4] = {};
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const int dim = first + dim_at(call.cache, j, c);
        if (row < results.rows() && dim < g.p.head_dim) loaded[j] = from[dim];
      }
#pragma unroll
      for (int j = 0; j < 4; ++j) x[j] = widen(loaded[j]);
    };
    if (g.p.q_scale) {
      load(std::uint8_t{}, [](unsigned code) { return from_e4m3(code); });
    } else {
      with_output_type(g, [&]<class T>(T type) { load(type, [](T q) { return to_float(q); }); });
    }
#pragma unroll 1
    for (int part = 0; part < call.cache.parts; ++part) {
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const std::uint32_t high = __float_as_uint(x[j]) >> 16;
        shared_at<std::uint16_t>(to.row(part * call.tiling.rows() + row) +
                                 2 * (first + 8 * j + c)) = high;
        x[j] -= __uint_as_float(high << 16);
      }
    }
  }
}

// s += 16 queries times the transposed keys, over chunks `first` up to `end`.
template <int N>
SDPA_DEVICE void multiply_codes(float (&s)[N], const ForwardCall& call, const Tile& queries,
                                const CodeTile& keys, int first, int end) {
  const CacheLayout& cache = call.cache;
  Tile own = queries.from_row(lane_index() % 16).from_byte(lane_index() / 16 * 16 + 64 * first);
  Tile codes = own_codes(cache, keys.codes, first);
  // In fp32 the tensor cores sum no more than a chunk, as under kSumsApart.
  const bool chunks_apart = cache.by_block || cache.parts == kMostParts;
  float sums[N] = {};
#pragma unroll 1
  for (int chunk = first; chunk < end; ++chunk) {
    const CodeChunk<N / 4, false> right(cache, codes);
    const auto multiply = [&](int part) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const auto left = load_operand<Bfloat>(own.row(part * call.tiling.rows()) + 32 * half);
#pragma unroll
        for (int o = 0; o < N / 4; ++o)
          mma<Bfloat>(sums + 4 * o, left.word, right.word[o] + 2 * half);
      }
    };
#pragma unroll 1
    for (int part = cache.parts - 1; part > 0; --part) multiply(part);
    multiply(0);
    own = own.from_byte(64);
    codes = codes.from_byte(chunk_bytes(cache));
    if (!chunks_apart && chunk + 1 < end) continue;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const float2 scales = keys.scales_at(chunk, i / 4 * 4);
      s[i] = fmaf(sums[i], i % 2 == 0 ? scales.x : scales.y, s[i]);
      sums[i] = 0;
    }
  }
}

// Weights times the scales of one chunk of V, in parts.
template <int N>
struct ScaledWeights {
  std::uint32_t word[kMostParts][N / 2] = {};

  SDPA_DEVICE void set(const float (&weights)[N], const CodeTile& values, int chunk, int parts) {
    float rest[N];
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const float2 scales = values.scales_at(chunk, i / 4 * 4);
      rest[i] = weights[i] * (i % 2 == 0 ? scales.x : scales.y);
    }
    pack_fragment<Bfloat>(word[0], rest);
#pragma unroll
    for (int part = 1; part < kMostParts; ++part) {
      if (part == parts) break;
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const std::uint32_t taken = word[part - 1][i / 2];
        rest[i] -= __uint_as_float(i % 2 == 0 ? taken << 16 : taken & 0xffff0000);
      }
      pack_fragment<Bfloat>(word[part], rest);
    }
  }

  // Adds one part's product to a chunk's 32 places.
  SDPA_DEVICE void multiply(float* sums, int part, const CodeChunk<N / 4, true>& right) const {
#pragma unroll
    for (int i = 0; i < N / 2; ++i) {
      const int step = i / 4;
      const std::uint32_t b[] = {right.word[2 * step][i % 4], right.word[2 * step + 1][i % 4]};
      mma<Bfloat>(sums + 4 * (i % 4), word[part] + 4 * step, b);
    }
  }
};

// out += weights times the values from chunk `first` on, in `columns` rounded up to a chunk.
template <int M, int N>
SDPA_DEVICE void weigh_codes(float (&out)[M], const float (&weights)[N], const CacheLayout& cache,
                             const CodeTile& values, int first, int columns) {
  constexpr int kOfChunk = kColumnChunk / 2;
  ScaledWeights<N> left;
  const Tile codes = own_codes(cache, values.codes, first);
#pragma unroll
  for (int chunk = 0; chunk < M / kOfChunk; ++chunk) {
    if (chunk * kColumnChunk >= columns) break;
    if (chunk == 0 || cache.by_block) left.set(weights, values, first + chunk, cache.parts);
    const CodeChunk<N / 4, true> right(cache, codes.from_byte(chunk * chunk_bytes(cache)));
    float* sums = out + chunk * kOfChunk;
    if (cache.parts == kMostParts) {
      float apart[kOfChunk] = {};
#pragma unroll
      for (int part = kMostParts - 1; part >= 0; --part) left.multiply(apart, part, right);
#pragma unroll
      for (int i = 0; i < kOfChunk; ++i) sums[i] += apart[i];
    } else {
      if (cache.parts == 2) left.multiply(sums, 1, right);
      left.multiply(sums, 0, right);
    }
  }
}

// One half of what weigh_codes has summed, to a row of floats in the order of its dims.
template <int M>
SDPA_DEVICE void store_in_order(std::uint32_t row, const float (&out)[M], int half,
                                const CacheLayout& cache, int columns) {
#pragma unroll
  for (int i = 0; i < M; ++i) {
    const int first = 2 * i / kColumnChunk * kColumnChunk;
    if (half_of(i) != half || first >= columns) continue;
    shared_at<float>(row + 4 * (first + dim_at(cache, i / 4 % 4, quad_column() + i % 2))) = out[i];
  }
}

}  // namespace sdpa::kernels::cuda::efficient
