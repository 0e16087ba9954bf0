// The backward pass, in three launches and without atomics, so that gradients repeat bit for bit.
//
// The first gathers a few facts about each query. The other two are one kernel seen from either
// side: a block keeps 16 or 32 rows a warp in shared memory and streams the other side past them.
//   by query:  S = Q K'   dP = dO V'   dQ += dS K
//   by key:    S = K Q'   dP = V dO'   dK += dS Q   dV += P dO
// where P = exp(score - lse) and dS = P (dP - dO . O). That is 7 products where atomics need 5.
// Packed rows make the sum over a group's heads part of the stream. Gradients wider than a warp's
// registers are cut into slices of columns, a block for each.
#include "kernels/cuda/common/launch.h"
#include "kernels/cuda/common/scores.cuh"
#include "kernels/cuda/efficient/backward.h"
#include "kernels/cuda/efficient/output.cuh"
#include "kernels/cuda/efficient/products.cuh"
#include "kernels/cuda/efficient/schedule.h"

namespace sdpa::kernels::cuda::efficient {
namespace {

constexpr int kFactThreads = 256;

// A query's weights are exp2((score - lse) * log2(e) - residue).
struct alignas(16) Weighting {
  float lse, residue;
  float delta;  // dO . O
  float slope;  // ALiBi's
};

// By [batch][key head][packed row]. The halves go in the spare bytes of the rows of Q and dO.
struct QueryFacts {
  QueryTag tag;
  Weighting weighting;
};

struct BackwardCall {
  QueryFacts* facts;
  const float* lse_residue;
  GradientTiling tiling;
  Dropout dropout;
  Geometry geometry;
};

// A thread's share, in a quad, of the dot product of two rows.
template <class T>
SDPA_DEVICE float quarter_dot(const T* a, const T* b, const RowShape& shape) {
  constexpr int kUnit = 16 / sizeof(T);
  struct alignas(16) Unit {
    T at[kUnit];
  };
  const int own = lane_index() % 4;
  float sum = 0;
  if (!shape.aligned) {
    for (int i = own; i < shape.dim; i += 4) sum += to_float(a[i]) * to_float(b[i]);
    return sum;
  }
#pragma unroll 2
  for (int first = own * kUnit; first < shape.dim; first += 4 * kUnit) {
    const auto left = bits_as<Unit>(__ldg(reinterpret_cast<const uint4*>(a + first)));
    const auto right = bits_as<Unit>(__ldg(reinterpret_cast<const uint4*>(b + first)));
#pragma unroll
    for (int i = 0; i < kUnit; ++i) sum += to_float(left.at[i]) * to_float(right.at[i]);
  }
  return sum;
}

// A quad for each query.
template <class T>
__global__ void __launch_bounds__(kFactThreads)
    gather_facts(const __grid_constant__ BackwardCall call) {
  const Geometry& g = call.geometry;
  const Problem& p = g.p;
  const std::int64_t index = (std::int64_t{blockIdx.x} * kFactThreads + threadIdx.x) / 4;
  const int rows = p.seq_q * g.group.value();
  const std::int64_t head = index / rows;
  const auto batch = static_cast<int>(head / p.kv_heads);
  const Query query =
      unpack(g.group, static_cast<int>(head % p.kv_heads), static_cast<int>(index % rows));
  const bool real = batch < p.batch && query.row < p.band(batch).seq_q;
  const float delta = quad_sum(
      real ? quarter_dot(p.out.row<const T>(batch, query.head, query.row),
                         p.grad_out.row<const T>(batch, query.head, query.row), g.value_shape)
           : 0.0F);
  if (!real || quad_column() != 0) return;
  const std::int64_t row = p.lse.offset(batch, query.head, query.row);
  const float residue = call.lse_residue != nullptr ? call.lse_residue[row] * kLog2e : 0.0F;
  call.facts[index] = {QueryTag::of(p, call.dropout, batch, query),
                       {finite_or_zero(static_cast<const float*>(p.lse.data)[row]), residue, delta,
                        slope_of(p, query.head)}};
}

template <class T, bool ByKey, bool Tall>
class BackwardWarp {
 public:
  SDPA_DEVICE explicit BackwardWarp(const BackwardCall& call)
      : call_(call), g_(call.geometry), p_(call.geometry.p) {
    const GradientTiling& tiling = call.tiling;
    const auto block = static_cast<int>(blockIdx.x);
    const int tile = block / tiling.slices % tiling.tiles;
    const int head = block / tiling.slices / tiling.tiles;
    batch_ = head / p_.kv_heads;
    kv_head_ = head % p_.kv_heads;
    lengths_ = Lengths::of(p_.band(batch_));
    // The tiles that causality makes longest come first.
    first_own_ = (ByKey ? tile : tiling.tiles - 1 - tile) * own_rows();
    first_column_ = block % tiling.slices * kColumns;
  }

  SDPA_DEVICE void run() {
    if (first_own_ >= own_end()) return;
    load<ByKey>(own_tiles(), first_own_, own_rows(), own_end());
    const KeyWalk walk = KeyWalk::over(reach_of(first_own_, own_rows()).some, prefix(), kStep);
    KeyRange range = walk.places;
    range.begin &= ~1;  // so that a thread's neighbouring keys share their random bits
    const Reach reach = own(0) < own_end() ? reach_of(own(0), kRows) : Reach{};
    const auto stage_at = [&](int stage) {
      return TilePair(g_, shared_base() + (own_rows() + stage * kStep) * g_.pair_pitch(), kStep);
    };
    const auto first_at = [&](int place) { return kJumps ? walk.key_at(place) : place; };
    run_pipeline(
        range, kStep, kGradientStages,
        [&](int place, int stage) {
          load<!ByKey>(stage_at(stage), first_at(place), kStep, range.end);
        },
        [&](int place, int stage) {
          const int first = first_at(place);
          if (reach.touches(first, kStep, prefix())) step(stage_at(stage), first & ~1, reach);
        });
    store(ByKey ? p_.grad_k : p_.grad_q, grad_scored_, p_.scale, g_.key_shape);
    if constexpr (ByKey) store(p_.grad_v, grad_values_, call_.dropout.scale(), g_.value_shape);
  }

 private:
  static constexpr int kStep = gradient_step(sizeof(T));
  static constexpr int kColumns = gradient_columns(ByKey, Tall);
  static constexpr int kTiles = Tall ? 2 : 1;
  static constexpr int kRows = kTiles * kTileRows;
  static constexpr int kCount = kStep / 2;  // of a thread's scores in a tile
  // Over the gap after a prefix. The rows that see a key have none.
  static constexpr bool kJumps = !ByKey && !Tall;
  using Scores = float[kTiles][kCount];

  SDPA_DEVICE int prefix() const { return kJumps ? g_.rules.prefix() : 0; }
  SDPA_DEVICE int own_rows() const { return call_.tiling.warps * kRows; }
  // The key or packed row that is this warp's `row`.
  SDPA_DEVICE int own(int row) const { return first_own_ + warp_row_ + row; }
  SDPA_DEVICE int own_end() const {
    return ByKey ? lengths_.seq_kv : lengths_.seq_q * g_.group.value();
  }
  SDPA_DEVICE TilePair own_tiles() const { return {g_, shared_base(), own_rows()}; }

  SDPA_DEVICE int real_key(int key) const { return min(key, lengths_.seq_kv - 1); }
  SDPA_DEVICE KeyRange packed(const KeyRange& rows) const {
    return {rows.begin * g_.group.value(), rows.end * g_.group.value()};
  }

  // What of the other side meets a key or packed row.
  SDPA_DEVICE KeyRange partners_of(int index) const {
    if constexpr (!ByKey) return g_.keys_of(lengths_, index);
    return packed(g_.rules.rows(lengths_, real_key(index)));
  }
  SDPA_DEVICE Reach reach_of(int first, int count) const {
    if constexpr (!ByKey) return g_.reach_of(lengths_, first, count);
    const Reach rows = g_.rules.rows_reach(lengths_, real_key(first), real_key(first + count - 1));
    return {packed(rows.some), packed(rows.all)};
  }

  template <bool Keys>
  SDPA_DEVICE void load(const TilePair& to, int first, int rows, int end) const {
    if constexpr (Keys) {
      load_keys<T>(g_, g_, to, batch_, kv_head_, first, rows, end);
    } else {
      load_queries(to, first, rows, end);
    }
  }

  SDPA_DEVICE void load_queries(const TilePair& to, int first, int rows, int end) const {
    // A block has a thread for each of its rows.
    if (const int index = static_cast<int>(threadIdx.x); index < rows) {
      const QueryFacts& facts =
          call_
              .facts[(std::int64_t{batch_} * p_.kv_heads + kv_head_) * p_.seq_q * g_.group.value() +
                     min(first + index, end - 1)];
      copy_async(to.scored.spare(index), &facts.tag);
      copy_async(to.valued.spare(index), &facts.weighting);
    }
    for_own_runs(rows, g_.group.value() == 1 ? g_.longest_run : 1, [&](const Run& run) {
      const Query query = unpack(g_.group, kv_head_, min(first + run.first, end - 1));
      const auto load_from = [&](const Tile& tile, const Tensor& from, const RowShape& shape) {
        load_run(tile, run, end - first, from.row<const T>(batch_, query.head, query.row),
                 from.stride[2], shape);
      };
      load_from(to.scored, p_.q, g_.key_shape);
      load_from(to.valued, p_.grad_out, g_.value_shape);
    });
  }

  SDPA_DEVICE void step(const TilePair& stage, int first, const Reach& reach) {
    const TilePair mine = own_tiles();
    Scores s = {};
    Scores grad = {};
    multiply_rows<T>(s, mine.scored.from_row(warp_row_), stage.scored, g_.key_shape.padded_bytes);
    multiply_rows<T>(grad, mine.valued.from_row(warp_row_), stage.valued,
                     g_.value_shape.padded_bytes);
#pragma unroll
    for (int m = 0; m < kTiles; ++m) {
      differentiate(s[m], grad[m], ByKey ? stage : mine, m * kTileRows, first, reach);
    }
    const int skipped = first_column_ * sizeof(T);
    multiply_weights<T>(grad_scored_, grad, stage.scored.from_byte(skipped),
                        p_.head_dim - first_column_);
    if constexpr (ByKey) {
      multiply_weights<T>(grad_values_, s, stage.valued.from_byte(skipped),
                          p_.head_dim_v - first_column_);
    }
  }

  // Turns products into the weights that dropout kept, and dP into dS. Both still lack the factors
  // that `store` applies. The tile starts at this warp's row `row`.
  SDPA_DEVICE void differentiate(float (&s)[kCount], float (&grad)[kCount], const TilePair& queries,
                                 int row, int first, const Reach& reach) const {
    const auto query = [&](int i) {
      return ByKey ? quad_column() + column_step(i) : warp_row_ + row + row_of(half_of(i));
    };
    const auto key = [&](int i) {
      return ByKey ? own(row + row_of(half_of(i))) : first + quad_column() + column_step(i);
    };
    const auto tag = [&](int i) -> const QueryTag& {
      return shared_at<QueryTag>(queries.scored.spare(query(i)));
    };
    const auto weighting = [&](int i) -> const Weighting& {
      return shared_at<Weighting>(queries.valued.spare(query(i)));
    };
    unsigned dropped = 0;
    if (!Tall && call_.dropout) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const bool keeps = call_.dropout.keeps(tag(i).dropout, key(i));
        grad[i] = keeps ? grad[i] * call_.dropout.scale() : 0.0F;
        if (!keeps) dropped |= 1U << i;
      }
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) grad[i] -= weighting(i).delta;
    if (!Tall && p_.softcap != 0) {
      const float inverse = fast_reciprocal(p_.softcap);
      cap_scores(s, p_.scale, p_.softcap);
#pragma unroll
      for (int i = 0; i < kCount; ++i) grad[i] *= 1 - (s[i] * inverse) * (s[i] * inverse);
    } else {
      scale_scores(s, p_.scale);
    }
    if (!Tall && p_.alibi_slopes) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const int query_row = g_.group.quotient((ByKey ? first : first_own_) + query(i));
        const auto ahead = static_cast<float>(g_.rules.diagonal(lengths_, query_row) - key(i));
        s[i] = fmaf(-weighting(i).slope, fabsf(ahead), s[i]);
      }
    }
    if (!Tall && p_.mask) {
      with_mask_type(p_.mask.dtype, [&]<class M>(M) {
#pragma unroll
        for (int i = 0; i < kCount; ++i) {
          const std::int64_t along = real_key(key(i)) * p_.mask.stride[3];
          s[i] = masked(s[i], static_cast<const M*>(p_.mask.data)[tag(i).mask_offset + along]);
        }
      });
    }
    if (!reach.covers(first, kStep, prefix())) {
      hide_outside(s, first, {partners_of(own(row + row_of(0))), partners_of(own(row + row_of(1)))},
                   prefix());
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const float weight = fast_exp2(fmaf(s[i] - weighting(i).lse, kLog2e, -weighting(i).residue));
      grad[i] *= weight;
      s[i] = (dropped >> i & 1) != 0 ? 0.0F : weight;
    }
  }

  SDPA_DEVICE void store(const Tensor& tensor, const float (&grad)[kTiles][kColumns / 2],
                         float factor, const RowShape& shape) const {
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i) {
      const int index = own(i / 2 * kTileRows + row_of(i % 2));
      const Query at = ByKey ? Query{kv_head_, index} : unpack(g_.group, kv_head_, index);
      T* row = index < own_end() ? tensor.row<T>(batch_, at.head, at.row) + first_column_ : nullptr;
      store_half(row, grad[i / 2], i % 2, factor, shape.dim - first_column_, shape.aligned);
    }
  }

  const BackwardCall& call_;
  const Geometry& g_;
  const Problem& p_;
  Lengths lengths_;
  int batch_, kv_head_;
  int first_own_;  // of the block
  int first_column_;
  int warp_row_ = uniform(warp_index()) * kRows;
  float grad_scored_[kTiles][kColumns / 2] = {};  // dQ or dK
  float grad_values_[kTiles][ByKey ? kColumns / 2 : 1] = {};
};

template <class T, bool ByKey, bool Tall>
__global__ void __launch_bounds__(kMaxWarps* kWarpSize)
    gradients(const __grid_constant__ BackwardCall call) {
  BackwardWarp<T, ByKey, Tall>(call).run();
}

template <class T, bool ByKey>
auto gradient_kernel(const GradientTiling& tiling) {
  return tiling.tall ? gradients<T, ByKey, sizeof(T) == 2> : gradients<T, ByKey, false>;
}

template <class T, bool ByKey>
void launch_gradients(BackwardCall& call, const GradientTiling& tiling, cudaStream_t stream) {
  call.tiling = tiling;
  launch(gradient_kernel<T, ByKey>(tiling),
         {.blocks = tiling.blocks,
          .threads = tiling.warps * kWarpSize,
          .shared_bytes = tiling.shared_bytes},
         stream, call);
}

std::int64_t queries_of(const Problem& p) { return std::int64_t{p.batch} * p.heads * p.seq_q; }

}  // namespace

Backward::Backward(const Geometry& geometry, const DeviceProperties& device,
                   const float* lse_residue)
    : geometry_(geometry),
      by_key_(plan_gradients(geometry, device, true)),
      by_query_(plan_gradients(geometry, device, false)),
      lse_residue_(lse_residue),
      facts_(queries_of(geometry.p) * sizeof(QueryFacts)) {
  with_element_type(geometry.p.dtype(), [&]<class T>(T) {
    allow_shared_memory(gradient_kernel<T, false>(by_query_), device.shared_per_block);
    allow_shared_memory(gradient_kernel<T, true>(by_key_), device.shared_per_block);
  });
}

void Backward::run(const SdpaCall& call) const {
  const Problem& p = geometry_.p;
  BackwardCall arguments{.facts = facts_.as<QueryFacts>(),
                         .lse_residue = lse_residue_,
                         .dropout = Dropout(p.dropout, call.seed),
                         .geometry = geometry_};
  with_element_type(p.dtype(), [&]<class T>(T) {
    launch(gather_facts<T>,
           {.blocks = ceil_div(4 * queries_of(p), kFactThreads), .threads = kFactThreads},
           stream_of(call), arguments);
    launch_gradients<T, true>(arguments, by_key_, stream_of(call));
    launch_gradients<T, false>(arguments, by_query_, stream_of(call));
  });
}

}  // namespace sdpa::kernels::cuda::efficient
