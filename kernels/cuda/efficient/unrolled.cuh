// The forward kernel for many rows of plain scores, in 16 bits, at one head dimension.
//
// A block of 4 or 8 warps keeps its packed rows in shared memory, and streams their keys past them
// in two stages of 64, with one barrier a step. A warp has 32 rows, so that each fragment of K or V
// serves four mma. The dimension is fixed at compile time: both products are straight code, their
// addresses are constants, and each fragment is loaded while those before it are multiplied.
#pragma once

#include "kernels/cuda/common/scores.cuh"
#include "kernels/cuda/efficient/accumulator.cuh"
#include "kernels/cuda/efficient/products.cuh"

namespace sdpa::kernels::cuda::efficient {

// Rows that are equal modulo 8 lie together, and spare bytes follow each such group. So the 8 rows
// of an ldmatrix fall in different banks, as in a Tile, but the tile has 8 spares in all.
template <int Rows, int RowBytes>
struct StaggeredTile {
  static constexpr int kBytes = staggered_bytes(Rows, RowBytes);

  std::uint32_t address;

  SDPA_DEVICE std::uint32_t row(unsigned index) const {
    return address + index % 8 * (kBytes / 8) + index / 8 * RowBytes;
  }
  // From the start of the tile, or of any 8th row, to block (i, j) of 16 by 16 elements.
  SDPA_DEVICE static constexpr int block(int i, int j) { return 2 * i * RowBytes + 32 * j; }
};

template <class T, int Dim, int Keys, int RowTiles>
class UnrolledWarp {
 public:
  SDPA_DEVICE explicit UnrolledWarp(const ForwardCall& call)
      : call_(call),
        g_(call.geometry),
        p_(call.geometry.p),
        work_(call.schedule.work(static_cast<int>(blockIdx.x), p_, call.tiling.rows())),
        warp_(uniform(warp_index())) {}

  SDPA_DEVICE void run() {
    load_queries();
    const KeyRange keys =
        work_.share_of(g_.reach_of(lengths(), work_.first_row, call_.tiling.rows()).some, Keys);
    Reach reach =
        row() < results().rows() ? g_.reach_of(lengths(), work_.first_row + row(), kRows) : Reach{};
    reach.some.begin = max(reach.some.begin, keys.begin);
    // So the first turn only loads. The barrier says that this stage is full, and the other free.
    int stage = 0;
#pragma unroll 1
    for (int first = keys.begin - Keys; first < keys.end; first += Keys, stage ^= 1) {
      await_copies<0>();
      __syncthreads();
      const bool visible = reach.touches(first, Keys);
      Scores s;
      if (visible) multiply_keys(s, keys_in(stage));
      // Any earlier, all warps would work out addresses at once, while no product ran.
      if (first + Keys < keys.end) load_step(stage ^ 1, first + Keys, keys.end);
      commit_copies();
      if (!visible) continue;
      if (!reach.covers(first, Keys)) hide_edge(s, first);
      sums_.weigh(s, p_.scale);
      multiply_values(s, values_in(stage));
    }
    await_copies<0>();
    sums_.template store<T>(call_, work_, row(), 0, {Dim, Dim, kRowBytes, true}, p_.scale);
  }

 private:
  static constexpr int kRows = RowTiles * kTileRows;
  static constexpr int kRowBytes = Dim * sizeof(T);
  static constexpr int kRowsAtOnce = kWarpSize / kRowThreads;  // that a warp copies
  static constexpr int kLoaders = Keys / kTileRows;            // warps that copy a step's K, or V
  static constexpr int kAhead = 2;                             // fragments of K or V in flight
  static_assert(kLoaders == kFewestUnrolledWarps && kUnrolledStages == 2);

  using QueryTile = StaggeredTile<kRows, kRowBytes>;
  using KeyTile = StaggeredTile<Keys, kRowBytes>;
  using Scores = float[RowTiles][Keys / 2];

  SDPA_DEVICE Lengths lengths() const { return work_.lengths(); }
  SDPA_DEVICE TileResults results() const { return {call_, work_}; }
  // This warp's first, in the block's tile.
  SDPA_DEVICE int row() const { return warp_ * kRows; }

  SDPA_DEVICE QueryTile queries_of(int warp) const {
    return {shared_base() + warp * QueryTile::kBytes};
  }
  SDPA_DEVICE KeyTile keys_in(int stage) const {
    return {queries_of(call_.tiling.row_warps).address + stage * 2 * KeyTile::kBytes};
  }
  SDPA_DEVICE KeyTile values_in(int stage) const {
    return {keys_in(stage).address + KeyTile::kBytes};
  }

  // Of the kRowsAtOnce rows that a warp copies, the one that this lane helps with.
  SDPA_DEVICE static int copied_row() { return lane_index() / kRowThreads; }

  // Starts to copy this lane's 16 bytes of each line of a row, or zeros unless it is `present`.
  SDPA_DEVICE static void copy_row(std::uint32_t to, const T* from, bool present) {
    const int own = 16 * (lane_index() % kRowThreads);
#pragma unroll
    for (int at = 0; at < kRowBytes; at += kLineBytes) {
      copy_async(to + own + at, reinterpret_cast<const char*>(from) + own + at, present);
    }
  }

  SDPA_DEVICE void load_queries() const {
#pragma unroll 1
    for (int i = copied_row(); i < kRows; i += kRowsAtOnce) {
      const Query query = results().query_at(row() + i);
      copy_row(queries_of(warp_).row(i), p_.q.row<const T>(work_.batch, query.head, query.row),
               row() + i < results().rows());
    }
  }

  // The first 4 warps each copy 16 keys, and the last 4 their values, with zeros from `end` on.
  // `first` is a multiple of 16, so those keys lie in one page.
  SDPA_DEVICE void load_step(int stage, int first, int end) const {
    const int run = warp_ & (kLoaders - 1);
    int key = first + run * kTileRows;
    const int present = end - key - copied_row();
    int page = work_.batch;
    if (p_.page_size > 0) {
      page = __ldg(p_.page_table.row<const std::int32_t>(page, 0, 0) +
                   g_.page.quotient(min(key, end - 1)));
      key = g_.page.remainder(key);
    }
    const auto copy = [&](const KeyTile& tile, const Tensor& tensor) {
      const KeyTile to{tile.row(copied_row()) + KeyTile::block(run, 0)};
      // Unsigned, the products take fewer instructions.
      const T* from = tensor.row<const T>(static_cast<unsigned>(page), work_.kv_head,
                                          static_cast<unsigned>(key + copied_row()));
#pragma unroll
      for (int i = 0; i < kTileRows; i += kRowsAtOnce) {
        copy_row(to.row(i), from, i < present);
        from += kRowsAtOnce * tensor.stride[2];
      }
    };
    if (warp_ < kLoaders) copy(keys_in(stage), p_.k);
    if (warp_ >= call_.tiling.row_warps - kLoaders) copy(values_in(stage), p_.v);
  }

  SDPA_DEVICE void hide_edge(Scores& s, int first) const {
#pragma unroll
    for (int m = 0; m < RowTiles; ++m) {
      const int top = work_.first_row + row() + m * kTileRows;
      hide_outside(
          s[m], first,
          {g_.keys_of(lengths(), top + row_of(0)), g_.keys_of(lengths(), top + row_of(1))});
    }
  }

  // Calls `use(i, load(i))` for each i below Count, with the loads kAhead turns early.
  template <int Count, class Load, class Use>
  SDPA_DEVICE static void with_prefetch(const Load& load, const Use& use) {
    Operand<T> loaded[Count];
#pragma unroll
    for (int i = -kAhead; i < Count; ++i) {
      if (i + kAhead < Count) loaded[i + kAhead] = load(i + kAhead);
      if (i >= 0) use(i, loaded[i]);
    }
  }

  // s = Q K', 16 dims at a time.
  SDPA_DEVICE void multiply_keys(Scores& s, const KeyTile& keys) const {
    constexpr int kBlocks = Keys / 16;
    const int lane = lane_index();
    const std::uint32_t own_query = queries_of(warp_).row(lane % 16) + lane / 16 * 16;
    const std::uint32_t own_key = keys.row(lane % 8) + lane / 16 * kRowBytes + lane / 8 % 2 * 16;
#pragma unroll
    for (int i = 0; i < RowTiles * Keys / 2; ++i) s[i % RowTiles][i / RowTiles] = 0;
    Operand<T> left[Dim / 16][RowTiles];
    with_prefetch<Dim / 16 * kBlocks>(
        [&](int i) {
          const int depth = i / kBlocks;
#pragma unroll
          for (int m = 0; m < RowTiles && i % kBlocks == 0; ++m) {
            left[depth][m] = load_operand<T>(own_query + QueryTile::block(m, depth));
          }
          return load_operand<T>(own_key + KeyTile::block(i % kBlocks, depth));
        },
        [&](int i, const Operand<T>& right) {
#pragma unroll
          for (int m = 0; m < RowTiles; ++m) {
            left[i / kBlocks][m].multiply(s[m] + i % kBlocks * 8, right);
          }
        });
  }

  // out += weights V, 16 keys at a time.
  SDPA_DEVICE void multiply_values(const Scores& weights, const KeyTile& values) {
    constexpr int kBlocks = Dim / 16;
    const std::uint32_t own = values.row(lane_index() % 16) + lane_index() / 16 * 16;
    with_prefetch<Keys / 16 * kBlocks>(
        [&](int i) {
          Operand<T> right;
          load_matrices_transposed(right.word, own + KeyTile::block(i / kBlocks, i % kBlocks));
          return right;
        },
        [&](int i, const Operand<T>& right) {
#pragma unroll
          for (int m = 0; m < RowTiles; ++m) {
            weights_operand<T>(weights[m], i / kBlocks)
                .multiply(sums_.out[m] + i % kBlocks * 8, right);
          }
        });
  }

  const ForwardCall& call_;
  const Geometry& g_;
  const Problem& p_;
  const Work work_;
  const int warp_;
  Accumulator<RowTiles, Dim, kLazySlack> sums_;
};

template <class T, int Dim, int Keys, int RowTiles>
__global__ void __launch_bounds__(kMaxWarps* kWarpSize)
    attend_unrolled(const __grid_constant__ ForwardCall call) {
  UnrolledWarp<T, Dim, Keys, RowTiles>(call).run();
}

}  // namespace sdpa::kernels::cuda::efficient
