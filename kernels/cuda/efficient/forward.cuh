// The tiled forward kernel.
//
// A block keeps a tile of packed rows in shared memory and streams the keys that they see past it.
// Its warps stand in a grid, of which Tiling gives the sizes:
//   row warps    each have 16 or 32 rows; 32 halve the shared-memory reads for each product;
//   key warps    each take a part of every step, where the rows are too few to go round;
//   value warps  each have half of an output too wide for one warp's registers, as in MLA.
// Only a warp's registers are fixed at compile time. Dimensions, the grid of warps and every
// feature are branches that a whole warp takes alike, which keeps the kernels few.
// Over a quantised cache, the loads and the two products are those of quantised.cuh.
#pragma once

#include <utility>

#include "kernels/cuda/common/ptx/atomic.cuh"
#include "kernels/cuda/common/scores.cuh"
#include "kernels/cuda/efficient/accumulator.cuh"
#include "kernels/cuda/efficient/products.cuh"
#include "kernels/cuda/efficient/quantised.cuh"
#include "kernels/cuda/efficient/unrolled.cuh"

namespace sdpa::kernels::cuda::efficient {

template <class T, int Columns, int Keys, int RowTiles, bool DividesKeys>
class ForwardWarp {
 public:
  SDPA_DEVICE explicit ForwardWarp(const ForwardCall& call)
      : call_(call),
        g_(call.geometry),
        p_(call.geometry.p),
        tiling_(call.tiling),
        work_(call.schedule.work(static_cast<int>(blockIdx.x), p_, tiling_.rows())) {
    int warp = uniform(warp_index());
    if (side_by_side()) {
      side_ = warp % 2;
      warp /= 2;
    }
    if constexpr (DividesKeys) {
      key_warp_ = warp % tiling_.key_warps;
      warp /= tiling_.key_warps;
    }
    row_ = warp * kRows;
  }

  SDPA_DEVICE void run() {
    if constexpr (!DividesKeys) load_queries();
    const int step = DividesKeys ? tiling_.keys() : Keys;
    const KeyWalk walk = walk_over_keys(step);
    const KeyRange places = work_.share_of(walk.places, step);
    const Reach reach =
        row_ < results().rows() ? g_.reach_of(lengths(), work_.first_row + row_, kRows) : Reach{};
    run_pipeline(
        places, step, tiling_.stages,
        [&](int place, int stage) {
          load_step(stage_at(stage, step), walk.key_at(place), step, places.end);
          // A short call lasts as long as its keys take, so nothing goes before them.
          if (DividesKeys && place == places.begin) load_queries();
        },
        [&](int place, int stage) {
          attend(stage_at(stage, step), walk.key_at(place) + key_warp_ * Keys, reach);
        });
    if constexpr (DividesKeys) {
      store_through_shared();
    } else {
      sums_.template store<T>(call_, work_, row_, first_column(), g_.value_shape, unit());
    }
  }

 private:
  static constexpr int kRows = RowTiles * kTileRows;
  static constexpr int kSlack = sizeof(T) == 2 && !DividesKeys ? kLazySlack : 0;
  static constexpr bool kQuantised = std::is_same_v<T, Codes>;
  static_assert(!kQuantised || (DividesKeys && RowTiles == 1 && Keys <= kWarpSize));

  using Scores = float[RowTiles][Keys / 2];
  using Stage = std::conditional_t<kQuantised, CodeStage, TilePair>;
  using UsualMask = std::conditional_t<kQuantised, Bfloat, T>;

  SDPA_DEVICE bool side_by_side() const {
    return 2 * Columns == kMaxValueDim && tiling_.value_warps == 2;
  }
  SDPA_DEVICE Lengths lengths() const { return work_.lengths(); }
  SDPA_DEVICE TileResults results() const { return {call_, work_}; }
  SDPA_DEVICE Tile queries() const { return {shared_base(), g_.key_shape.pitch()}; }
  SDPA_DEVICE float unit() const { return has_plain_scores(p_) ? p_.scale : 1.0F; }
  SDPA_DEVICE int first_column() const { return side_ * Columns; }
  // In the block's tile.
  SDPA_DEVICE int own_row(int tile, int half) const {
    return row_ + tile * kTileRows + row_of(half);
  }
  SDPA_DEVICE Query query_at(int row) const { return results().query_at(row); }
  SDPA_DEVICE const QueryTag& tag(int tile, int half) const {
    return shared_at<QueryTag>(queries().spare(own_row(tile, half)));
  }

  SDPA_DEVICE Stage stage_at(int stage, int step) const {
    if constexpr (kQuantised) {
      const CacheLayout& cache = call_.cache;
      return {cache, queries().row(cache.parts * tiling_.rows()) + stage * step * cache.key_bytes(),
              step};
    } else {
      return {g_, queries().row(tiling_.rows()) + stage * step * g_.pair_pitch(), step};
    }
  }

  SDPA_DEVICE void load_step(const Stage& stage, int first, int step, int end) const {
    if constexpr (kQuantised) {
      load_codes(call_, stage, work_, first, step, end);
    } else {
      load_keys<T>(g_, g_, stage, work_.batch, work_.kv_head, first, step, end);
    }
  }

  SDPA_DEVICE void load_queries() const {
    if constexpr (kQuantised) {
      split_queries(call_, work_, queries());
    } else {
      for_own_runs(tiling_.rows(), 1, [&](const Run& run) {
        const Query query = query_at(run.first);
        load_run(queries(), run, results().rows(),
                 p_.q.row<const T>(work_.batch, query.head, query.row), 0, g_.key_shape);
      });
    }
    // A block has a thread for each of its rows.
    if (const int row = static_cast<int>(threadIdx.x);
        (p_.mask || call_.dropout) && row < tiling_.rows()) {
      shared_at<QueryTag>(queries().spare(row)) =
          QueryTag::of(p_, call_.dropout, work_.batch, query_at(row));
    }
  }

  // Of the whole block. Each warp works it out, which saves a barrier.
  SDPA_DEVICE KeyWalk walk_over_keys(int step) const {
    KeyRange keys = g_.reach_of(lengths(), work_.first_row, tiling_.rows()).some;
    int prefix = g_.rules.prefix();
    if (call_.mask_ranges.ranges != nullptr) {
      const KeyRange unmasked = unmasked_keys();
      keys = {max(keys.begin, unmasked.begin), min(keys.end, unmasked.end)};
      if (unmasked.begin >= prefix) prefix = 0;
    }
    return KeyWalk::over(keys, prefix, step);
  }

  // From the first key that the mask shows to any of the block's rows, to the last.
  SDPA_DEVICE KeyRange unmasked_keys() const {
    const MaskRanges& mask = call_.mask_ranges;
    KeyRange unmasked = {work_.seq_kv, 0};
#pragma unroll 1
    for (int row = lane_index(); row < tiling_.rows(); row += kWarpSize) {
      const Query query = query_at(row);
      const KeyRange range = mask.ranges[work_.batch * mask.stride[0] +
                                         query.head * mask.stride[1] + query.row * mask.stride[2]];
      unmasked = {min(unmasked.begin, range.begin), max(unmasked.end, range.end)};
    }
    return {__reduce_min_sync(kWholeWarp, unmasked.begin),
            __reduce_max_sync(kWholeWarp, unmasked.end)};
  }

  // One step, of which this warp's keys start at `first`.
  SDPA_DEVICE void attend(const Stage& stage, int first, const Reach& reach) {
    const int prefix = g_.rules.prefix();
    const bool visible = reach.touches(first, Keys, prefix);
    Scores s = {};
    multiply_keys(s, stage.scored.from_row(key_warp_ * Keys), visible);
    if (!visible) return;
    if (kQuantised && p_.q_scale) {
      scale_scores(s[0], __ldg(p_.q_scale.row<const float>(work_.batch, query_at(0).head, 0)));
    }
    if (!has_plain_scores(p_)) transform(s, first);
    if (!reach.covers(first, Keys, prefix)) {
#pragma unroll
      for (int m = 0; m < RowTiles; ++m) {
        hide_outside(s[m], first,
                     {g_.keys_of(lengths(), work_.first_row + own_row(m, 0)),
                      g_.keys_of(lengths(), work_.first_row + own_row(m, 1))},
                     prefix);
      }
    }
    sums_.weigh(s, unit());
    if (!kQuantised && call_.dropout) {
#pragma unroll
      for (int m = 0; m < RowTiles; ++m) {
        call_.dropout.apply(s[m], first, {tag(m, 0).dropout, tag(m, 1).dropout});
      }
    }
    const auto values = stage.valued.from_row(key_warp_ * Keys);
    if constexpr (kQuantised) {
      weigh_codes(sums_.out[0], s[0], call_.cache, values, first_column() / kColumnChunk,
                  p_.head_dim_v - first_column());
    } else {
      multiply_weights<T>(sums_.out, s, values.from_byte(first_column() * sizeof(T)),
                          p_.head_dim_v - first_column());
    }
  }

  // Warps side by side each sum over half of head_dim, and then add the other's half.
  template <class KeyTile>
  SDPA_DEVICE void multiply_keys(Scores& s, const KeyTile& keys, bool visible) const {
    const int all = g_.key_shape.padded_bytes;
    const int middle = side_by_side() ? all / 128 * 64 : all;
    const int from = side_ * middle;
    if (visible) {
      if constexpr (kQuantised) {
        constexpr int kChunkBytes = kColumnChunk * sizeof(Bfloat);
        multiply_codes(s[0], call_, queries().from_row(row_), keys, from / kChunkBytes,
                       (side_ == 0 ? middle : all) / kChunkBytes);
      } else {
        multiply_rows<T>(s, queries().from_row(row_).from_byte(from), keys.from_byte(from),
                         side_ == 0 ? middle : all - middle);
      }
    }
    if (!side_by_side()) return;
    const auto slot = [&](unsigned thread, int i) -> float4& {
      return shared_at<float4>(shared_base() + tiling_.exchange_offset +
                               16 * (i / 4 * blockDim.x + thread));
    };
    float* own = s[0];
#pragma unroll
    for (int i = 0; i < Keys / 2; i += 4) {
      slot(threadIdx.x, i) = {own[i], own[i + 1], own[i + 2], own[i + 3]};
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < Keys / 2; i += 4) {
      const float4 other = slot(threadIdx.x ^ kWarpSize, i);
      own[i] += other.x;
      own[i + 1] += other.y;
      own[i + 2] += other.z;
      own[i + 3] += other.w;
    }
  }

  SDPA_DEVICE void transform(Scores& s, int first) const {
#pragma unroll
    for (int m = 0; m < RowTiles; ++m) {
      if (p_.softcap != 0) {
        cap_scores(s[m], p_.scale, p_.softcap);
      } else {
        scale_scores(s[m], p_.scale);
      }
      if (p_.alibi_slopes) {
        const Query upper = query_at(own_row(m, 0));
        const Query lower = query_at(own_row(m, 1));
        add_alibi(
            s[m], first,
            {g_.rules.diagonal(lengths(), upper.row), g_.rules.diagonal(lengths(), lower.row)},
            {slope_of(p_, upper.head), slope_of(p_, lower.head)});
      }
      if (p_.mask) {
        add_mask<UsualMask>(s[m], p_.mask, {tag(m, 0).mask_offset, tag(m, 1).mask_offset}, first,
                            work_.seq_kv);
      }
    }
  }

  SDPA_DEVICE Tile partials_of(int key_warp) const {
    return Tile{shared_base(), partial_pitch(g_.value_shape)}.from_row(key_warp * tiling_.rows());
  }

  // Leaves this warp's rows where the queries and keys were.
  SDPA_DEVICE void publish_rows() const {
    __syncthreads();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const RowTotal total = sums_.softmax[0].total(half, unit());
      const int row = own_row(0, half);
      if (row >= results().rows()) continue;
      const Tile partials = partials_of(key_warp_);
      if (side_ == 0 && quad_column() == 0) shared_at<RowTotal>(partials.spare(row)) = total;
      if constexpr (kQuantised) {
        store_in_order(partials.row(row) + 4 * first_column(), sums_.out[0], half, call_.cache,
                       g_.value_shape.padded_dim - first_column());
      } else {
        const int own = first_column() + quad_column();
#pragma unroll
        for (int i = 2 * half; i < Columns / 2; i += 4) {
          if (column_step(i) >= g_.value_shape.padded_dim - own) continue;
          shared_at<float2>(partials.row(row) + 4 * (own + column_step(i))) = {sums_.out[0][i],
                                                                               sums_.out[0][i + 1]};
        }
      }
    }
    __syncthreads();
  }

  SDPA_DEVICE void finish(const TileResults& tile, int row, int column, const Part& part) const {
    if constexpr (kQuantised) {
      with_output_type(g_, [&]<class Out>(Out) { tile.finish<Out>(row, column, part); });
    } else {
      tile.finish<T>(row, column, part);
    }
  }

  SDPA_DEVICE void store_through_shared() const {
    publish_rows();
    const TileResults tile = results();
    tile.for_own(0, 1, [&](int row, int column) {
      const Part part = merge_parts<4>(tiling_.key_warps, [&](int key_warp) {
        const Tile partials = partials_of(key_warp);
        return Part{shared_at<RowTotal>(partials.spare(row)),
                    shared_at<float4>(partials.row(row) + 4 * column)};
      });
      if (work_.splits == 1) return finish(tile, row, column, part);
      if (column == 0) *tile.total_at(work_.split, row) = part.total;
      *reinterpret_cast<float4*>(tile.values_at(work_.split, row) + column) = part.value;
    });
    if (work_.splits == 1 || call_.partials.arrivals == nullptr || !arrives_last()) return;
    tile.for_own(0, 1, [&](int row, int column) {
      finish(tile, row, column, tile.merge_splits<16>(row, column));
    });
  }

  // Whether the tile's other splits are all stored. The last arrival returns the count to 0.
  SDPA_DEVICE bool arrives_last() const {
    const unsigned last = work_.splits - 1;
    __syncthreads();
    if (threadIdx.x == 0) {
      shared_at<unsigned>(shared_base()) =
          ordered_increment(call_.partials.arrivals + work_.first_slot, last);
    }
    __syncthreads();
    return shared_at<unsigned>(shared_base()) == last;
  }

  const ForwardCall& call_;
  const Geometry& g_;
  const Problem& p_;
  const Tiling& tiling_;
  const Work work_;
  int row_ = 0;  // this warp's first, in the block's tile
  int key_warp_ = 0;
  int side_ = 0;
  Accumulator<RowTiles, Columns, kSlack> sums_;
};

template <class T, int Columns, int Keys, int RowTiles, bool DividesKeys>
__global__ void __launch_bounds__(kMaxWarps* kWarpSize)
    attend(const __grid_constant__ ForwardCall call) {
  ForwardWarp<T, Columns, Keys, RowTiles, DividesKeys>(call).run();
}

template <class T>
inline constexpr auto kVariantsOf = kVariants<sizeof(T)>;
template <>
inline constexpr auto kVariantsOf<Codes> = kQuantisedVariants;

template <class T, std::size_t Index = 0>
ForwardKernel find_kernel(const Variant& variant) {
  constexpr Variant kOwn = kVariantsOf<T>[Index];
  if constexpr (Index + 1 < kVariantsOf<T>.size()) {
    if (variant != kOwn) return find_kernel<T, Index + 1>(variant);
  }
  if constexpr (kOwn.unrolled) {
    return attend_unrolled<T, kOwn.columns, kOwn.keys, kOwn.row_tiles>;
  } else {
    return attend<T, kOwn.columns, kOwn.keys, kOwn.row_tiles, kOwn.divides_keys>;
  }
}

template <class T>
ForwardKernel forward_kernel(const Variant& variant) {
  return find_kernel<T>(variant);
}

}  // namespace sdpa::kernels::cuda::efficient
