// The forward kernel's producer warp: it draws tiles, decides their steps and starts every load.
#pragma once

#include "kernels/cuda/flash/forward_memory.cuh"

namespace sdpa::kernels::cuda::hopper {

// Loads go in the order in which their buffers come free: a step's K, the V of the step before,
// and at a new tile each warpgroup's Q. All lanes keep count, and one starts a copy.
template <ForwardShape S>
class ForwardProducer {
 public:
  SDPA_DEVICE ForwardProducer(const ForwardParams& params, ForwardMemory<S> memory)
      : params_(params), memory_(memory), k_ring_(memory.k_ring()), v_ring_(memory.v_ring()) {}

  SDPA_DEVICE void run() {
    for (int index = static_cast<int>(blockIdx.x) >> (params_.cluster - 1);
         index < params_.order.tiles(); index = draw_after(index), ++count_) {
      // The record also spares this warp's few registers.
      if (elect_one()) memory_.record(count_) = params_.tile(index, rank(), kRows);
      __syncwarp();
      load_tile(memory_.record(count_));
    }
    finish();
  }

 private:
  static constexpr int kRows = S.rows();

  SDPA_DEVICE int rank() const { return static_cast<int>(blockIdx.x) & (params_.cluster - 1); }

  SDPA_DEVICE bool paged() const {
    return S.takes_lengths_and_pages() && params_.problem.page_size != 0;
  }

  // TMA gives zeros past the end of a tensor, but not past a length or within a page.
  SDPA_DEVICE bool has_padding() const {
    return S.takes_lengths_and_pages() && (params_.problem.lengths || paged());
  }

  // There is one draw for each tile, so the last one wraps the counter to 0.
  SDPA_DEVICE int draw_after(int index) const {
    if (params_.drawn == nullptr) return index + params_.clusters;
    unsigned drawn = 0;
    if (lane_index() == 0) drawn = atomicInc(params_.drawn, params_.order.tiles() - 1);
    return params_.clusters + uniform(static_cast<int>(drawn));
  }

  SDPA_DEVICE void load_tile(const RowTile& tile) {
    if (count_ > 0 && elect_one()) {
#pragma unroll 1
      for (int group = 0; group < S.groups; ++group) {
        memory_.q(group).prefetch(params_.q, q_corner(tile, group));
      }
    }
    const int kv_head = tile.head / params_.problem.group();
    Walk<S.groups, S.keys, S.general, S.general> walk(
        params_.mask, tile, key_blocks<S.general>(params_.rules, tile, kRows, S.keys));
    for (Step step = walk.first(); !step.is(Step::kDone);) {
      const Step next = walk.next();
      if (next.is(Step::kDone)) step.flags |= Step::kLast;
      const Corner keys = own_box(tile, kv_head, step.start);
      announce(step);
      load_keys(memory_.k(k_ring_.stage), params_.k, keys, k_ring_.full());
      k_ring_.advance();
      if (count_ > 0 || !step.is(Step::kFirst)) load_owed_v();
      if (step.is(Step::kFirst) && elect_one()) load_q(tile);
      owed_ = keys;
      if (has_padding()) {
        if (elect_one()) memory_.tail().keys = max(tile.lengths.seq_kv - step.start, 0);
        __syncwarp();
      }
      step = next;
    }
  }

  SDPA_DEVICE void announce(Step step) const {
    k_ring_.await_empty();
    if (elect_one()) memory_.step(k_ring_.stage) = step;
  }

  // In a cluster each block fetches half of a step's keys, for both. From a paged cache each lane
  // fetches a box that lies in one page, and page -1 reads as zeros.
  SDPA_DEVICE Corner own_box(const RowTile& tile, int kv_head, int start) const {
    const Problem& p = params_.problem;
    if (!paged()) return {0, start + rank() * params_.box_keys, kv_head, tile.batch};
    const int key = start + lane_index() * params_.box_keys;
    int page = -1;
    if (key < tile.lengths.seq_kv) page = *p.page_table.row<int>(tile.batch, key / p.page_size, 0);
    return {0, key % p.page_size, kv_head, page};
  }

  template <int Columns>
  SDPA_DEVICE void load_keys(Tile<S.keys, Columns> to, const CUtensorMap& map, Corner at,
                             std::uint32_t full) const {
    if (elect_one()) {
      arrive_expecting(full, Tile<S.keys, Columns>::kBytes);
      if (params_.cluster > 1) {
        to.from_row(rank() * params_.box_keys).load_in_pair(map, at, full);
      } else if (!paged()) {
        to.load(map, at, full);
      }
    }
    const int row = lane_index() * params_.box_keys;
    if (paged() && row < S.keys) to.from_row(row).load(map, at, full);
    __syncwarp();
  }

  SDPA_DEVICE void load_owed_v() {
    v_ring_.await_empty();
    const auto v = memory_.v(v_ring_.stage);
    const bool is_tail = has_padding() && memory_.tail().keys < S.keys;
    load_keys(v, params_.v, owed_, is_tail ? memory_.tail_barrier() : v_ring_.full());
    if (is_tail) {
      // A slot past the length may hold NaN, which a weight of zero would not hide.
      await(memory_.tail_barrier(), memory_.tail().parity);
      v.clear_rows(memory_.tail().keys, S.keys);
      __syncwarp();
      if (elect_one()) {
        memory_.tail().parity ^= 1;
        arrive(v_ring_.full());
      }
    }
    __syncwarp();
    v_ring_.advance();
  }

  SDPA_DEVICE static Corner q_corner(const RowTile& tile, int group) {
    return {0, tile.group_row(group), tile.head, tile.batch};
  }

  SDPA_DEVICE void load_q(const RowTile& tile) const {
#pragma unroll 1
    for (int group = 0; group < S.groups; ++group) {
      const Ring<1> ring = memory_.q_ring(group, count_);
      ring.await_empty();
      arrive_expecting(ring.full(), ForwardMemory<S>::QTile::kBytes);
      memory_.q(group).load(params_.q, q_corner(tile, group), ring.full());
    }
  }

  SDPA_DEVICE void finish() {
    load_owed_v();
    announce({0, Step::kDone});
    if (elect_one()) arrive(k_ring_.full());
    if (params_.cluster == 1) return;
    // The block must outlive each of the other block's arrivals, which may land in any order.
#pragma unroll 1
    for (int i = 0; i < S.stages; ++i) {
      k_ring_.await_empty();
      k_ring_.advance();
      v_ring_.await_empty();
      v_ring_.advance();
    }
  }

  const ForwardParams& params_;
  ForwardMemory<S> memory_;
  Ring<S.stages> k_ring_, v_ring_;
  unsigned count_ = 0;  // tiles so far
  Corner owed_{};       // of the V that the latest K goes with
};

}  // namespace sdpa::kernels::cuda::hopper
