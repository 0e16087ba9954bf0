// Attention forward for Hopper: one persistent block for each multiprocessor.
//
// A tile is 64 rows for each consumer warpgroup, and a step is one block of its keys. A consumer
// starts a step's Q K' together with the step before's P V, and does the softmax while that and the
// other warpgroups' products run. Steps form one stream across tiles: a tile's last P V goes with
// the next tile's first Q K', so the tensor cores do not drain between tiles.
#pragma once

#include "kernels/cuda/flash/forward_producer.cuh"
#include "kernels/cuda/flash/forward_softmax.cuh"

namespace sdpa::kernels::cuda::hopper {

template <class T, ForwardShape S>
class ForwardConsumer {
 public:
  SDPA_DEVICE ForwardConsumer(const ForwardParams& params, ForwardMemory<S> memory, int warp)
      : params_(params),
        memory_(memory),
        warp_(warp),
        turns_{warp / kGroupWarps},
        k_ring_(memory.k_ring()),
        v_ring_(memory.v_ring()),
        softmax_(params, warp) {
    clear(output_);
  }

  SDPA_DEVICE void run() {
    turns_.open();
    Step step = advance<false>(await_step());
#pragma unroll 1
    while (!step.is(Step::kDone)) step = advance<true>(step);
    start_output();
    finish_output();
    store(memory_.record(count_ - 1));
    turns_.close();
    if (kStaged && elect_one()) await_store_sources();
  }

 private:
  static constexpr bool kStaged = S.output_bytes() > 0;

  SDPA_DEVICE Step await_step() const {
    k_ring_.await_full();
    const Step step = memory_.step(k_ring_.stage);
    return {step.start, uniform(step.flags)};
  }

  // Returns the next step. `Follows` is false for the block's first, with no weights before it.
  template <bool Follows>
  SDPA_DEVICE Step advance(Step step) {
    const RowTile& tile = memory_.record(count_);
    Ring<1> q_ring = memory_.q_ring(turns_.group, count_);
    if (step.is(Step::kFirst)) {
      softmax_.begin(tile);
      q_ring.await_full();
      if constexpr (S.holds_q) {
        memory_.q(turns_.group).from_row(warp_ % kGroupWarps * kWarpRows).read(q_);
        publish_shared();  // or TMA could overwrite what is still being read
        q_ring.release();
      }
    }
    typename RowSoftmax<T, S>::Mask mask;
    softmax_.fetch(mask, step);

    float scores[S.keys / 2];
    turns_.take();
    if constexpr (S.holds_q) {
      start_row_products<T>(scores, q_, memory_.k(k_ring_.stage));
    } else {
      start_row_products<T>(scores, memory_.q(turns_.group), memory_.k(k_ring_.stage));
    }
    if constexpr (Follows) start_output();
    turns_.pass();
    await_result<Follows ? 1 : 0>(scores);
    k_ring_.release_by_lanes(params_.cluster);
    if (!S.holds_q && step.is(Step::kLast)) q_ring.release();

    float rescale[2] = {1, 1};
    const bool rescales = softmax_.score(scores, rescale, tile, step, mask);
    Step next;
    if constexpr (S.general) {
      softmax_.weigh(scores, step);
      pin(scores);
      // The loop in this wait also keeps ptxas from lifting the wait for P V above the softmax.
      next = await_step();
    }

    if constexpr (Follows) {
      finish_output();
      if (step.is(Step::kFirst)) {
        store(memory_.record(count_ - 1));
      } else if (rescales) {
        scale_rows(output_, rescale);
      }
    }
    // A plain softmax is short enough to follow P V, which lets it pack each weight at once.
    if constexpr (!S.general) softmax_.weigh(scores, step);
    pack_fragment<T>(weights_, scores);
    if constexpr (!S.general) next = await_step();
    continues_ = !step.is(Step::kFirst);
    if (step.is(Step::kLast)) {
      softmax_.end(tile, normaliser_);
      ++count_;
    }
    return next;
  }

  SDPA_DEVICE void start_output() {
    v_ring_.await_full();
    start_weighted_sum<T>(output_, weights_, memory_.v(v_ring_.stage), continues_);
  }

  SDPA_DEVICE void finish_output() {
    await_result<0>(output_);
    v_ring_.release_to_cluster(params_.cluster);
  }

  // Each warp stores its own rows, so none waits for another.
  SDPA_DEVICE void store(const RowTile& tile) {
    const Corner at{0, softmax_.warp_row(tile), tile.head, tile.batch};
    if (at.row >= tile.lengths.seq_q) return;
    if constexpr (kStaged) {
      std::uint32_t words[S.dim_v / 4];
      scale_rows(output_, normaliser_);
      pack_fragment<T>(words, output_);
      const auto staged = memory_.out(warp_);
      store_through_shared([&] { staged.write(words); }, [&] { staged.store(params_.out, at); });
    } else {
      store_scaled<T>(params_.problem.out, at, output_, normaliser_);
    }
  }

  const ForwardParams& params_;
  ForwardMemory<S> memory_;
  int warp_;
  Turns<S.groups> turns_;
  Ring<S.stages> k_ring_, v_ring_;
  RowSoftmax<T, S> softmax_;
  unsigned count_ = 0;  // tiles whose last softmax is done

  std::uint32_t q_[S.holds_q ? S.dim / 4 : 1];
  std::uint32_t weights_[S.keys / 4];  // of the latest step
  bool continues_ = false;             // whether their product adds to `output_`, or replaces it
  float output_[S.dim_v / 2];
  float normaliser_[2] = {};
};

template <class T, ForwardShape S>
SDPA_DEVICE void attend_forward(const ForwardParams& params) {
  const ForwardMemory<S> memory;
  if (threadIdx.x == 0) {
    prefetch_map(params.k);
    prefetch_map(params.q);
    prefetch_map(params.v);
    prefetch_map(params.out);
    memory.k_ring().init(1, S.groups * kGroupWarps * (kWarpSize + params.cluster - 1));
    memory.v_ring().init(1, S.groups * kGroupWarps * params.cluster);
    for (int group = 0; group < S.groups; ++group) memory.q_ring(group, 0).init(1, kGroupWarps);
    init_barrier(memory.tail_barrier(), 1);
    memory.tail().parity = 0;
    memory.tail().keys = S.keys;
    publish_barriers();
  }
  __syncthreads();
  if (params.cluster > 1) sync_cluster();
  specialize_warps<S.groups, S.producer_registers()>(
      [&] { ForwardProducer<S>(params, memory).run(); },
      [&](int warp) { ForwardConsumer<T, S>(params, memory, warp).run(); });
}

}  // namespace sdpa::kernels::cuda::hopper
