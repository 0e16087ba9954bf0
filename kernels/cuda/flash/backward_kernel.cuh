// Attention backward for Hopper: a block keeps 128 keys, and the rows that see them stream past.
//
// Each of two consumer warpgroups has 64 of the keys, and their dK and dV in registers. It works on
// transposed scores, so that P' and dS' are already wgmma's register operands:
//   S' = K Q'    dP' = V dO'    P' = exp(scale S' - lse)    dS' = P' (dP' - dO . O)
//   dV += P' dO    dK += dS' Q    dQ += dS K
// The last needs both groups' dS', through shared memory. It runs a step late, so that neither
// group waits for the other, and TMA adds it to an fp32 buffer while the tensor cores work on dK.
// Blocks do that in any order, so dQ can differ in its last bit between calls. A key head's query
// heads pass through one block, or through a few whose parts a later kernel adds in order, so dK
// and dV never do.
#pragma once

#include "kernels/cuda/flash/backward_softmax.cuh"

namespace sdpa::kernels::cuda::hopper {

// One lane waits and starts copies; all lanes walk.
template <BackwardShape S>
class BackwardProducer {
 public:
  SDPA_DEVICE BackwardProducer(const BackwardParams& params, BackwardMemory<S> memory)
      : params_(params), memory_(memory), ring_(memory.row_ring()) {}

  SDPA_DEVICE void run() {
    const Order::Place place = own_place(params_);
    const Corner keys = corner_of_keys(params_, place);
    if (elect_one()) load_keys(keys);
    const Lengths lengths = Lengths::of(params_.problem.band(keys.batch));
    const BlockSpan span = row_blocks(params_.rules, lengths, keys.row, S.kKeys, Memory::kRows);
    const int heads = params_.problem.group() / params_.shares;
    const int first = place.head * heads - keys.batch * params_.problem.heads;
    int owed = 0;
#pragma unroll 1
    for (int head = first; head < first + heads; ++head) {
      const RowTile transposed{keys.batch, head, keys.row, {lengths.seq_kv, lengths.seq_q}};
      Walk<S.kGroups, Memory::kRows, S.general> walk(params_.mask, transposed, span);
#pragma unroll 1
      for (Step step = walk.next(); !step.is(Step::kDone); step = walk.next()) {
        if (elect_one()) load_rows(keys.batch, {step, head, owed});
        owed = static_cast<int>(params_.entry(keys.batch, head, step.start / Memory::kRows));
        ring_.advance();
      }
    }
    if (elect_one()) {
      announce({{0, Step::kDone}, 0, owed});
      arrive(ring_.full());
    }
  }

 private:
  using Memory = BackwardMemory<S>;

  SDPA_DEVICE void load_keys(Corner at) const {
    const std::uint32_t full = memory_.key_ring().full();
    arrive_expecting(full, 2 * Memory::KeyTile::kBytes);
    memory_.k().load(params_.k, at, full);
    memory_.v().load(params_.v, at, full);
  }

  SDPA_DEVICE void announce(RowStep step) const {
    ring_.await_empty();
    memory_.step(ring_.stage) = step;
  }

  SDPA_DEVICE void load_rows(int batch, RowStep step) const {
    const Corner at{0, step.start, step.head, batch};
    const auto* statistics = static_cast<const typename Memory::Statistics*>(params_.statistics) +
                             params_.entry(batch, step.head, step.start / Memory::kRows);
    announce(step);
    arrive_expecting(ring_.full(), 2 * Memory::RowsTile::kBytes + sizeof *statistics);
    memory_.q(ring_.stage).load(params_.q, at, ring_.full());
    memory_.grad_out(ring_.stage).load(params_.grad_out, at, ring_.full());
    load_bytes(memory_.statistics(ring_.stage), statistics, sizeof *statistics, ring_.full());
  }

  const BackwardParams& params_;
  Memory memory_;
  Ring<S.stages> ring_;
};

template <class T, BackwardShape S>
class BackwardConsumer {
 public:
  SDPA_DEVICE BackwardConsumer(const BackwardParams& params, BackwardMemory<S> memory, int warp)
      : params_(params),
        memory_(memory),
        warp_(warp),
        group_(warp / kGroupWarps),
        keys_(corner_of_keys(params, own_place(params))),
        lengths_(Lengths::of(params.problem.band(keys_.batch))),
        row_ring_(memory.row_ring()) {
    keys_.row += warp * kWarpRows;
    clear(grad_k_);
    clear(grad_v_);
  }

  SDPA_DEVICE void run() {
    memory_.key_ring().await_full();
    if (params_.problem.lengths) clear_values_past_length();
#pragma unroll 1
    for (RowStep step = await_step(); !step.is(Step::kDone);) step = advance(step);
    if (steps_ > 0) {
      float grad_q[GradQPart::kElements];
      start_grad_q(grad_q);
      await_result<0>(grad_q);
      add_grad_q(grad_q);
    }
    store_grad_kv();
    if (elect_one()) await_store_sources();
  }

 private:
  static constexpr int kRows = S.rows();
  using Softmax = KeySoftmax<S>;

  // Such a slot may hold NaN, which a weight of zero would not hide.
  SDPA_DEVICE void clear_values_past_length() const {
    const int first = warp_ * kWarpRows;
    memory_.v().clear_rows(first + min(max(lengths_.seq_kv - keys_.row, 0), kWarpRows),
                           first + kWarpRows);
    sync_named(1 + group_, kGroupThreads);
  }

  SDPA_DEVICE RowStep await_step() const {
    row_ring_.await_full();
    RowStep step = memory_.step(row_ring_.stage);
    step.flags = uniform(step.flags);
    return step;
  }

  // Returns the next step.
  SDPA_DEVICE RowStep advance(RowStep step) {
    const int stage = row_ring_.stage;
    std::uint32_t weights[kRows / 4], grad_scores[kRows / 4];
#pragma unroll
    for (int part = 0; part < kRows / Softmax::kRows; ++part) {
      find_weights(step, part, weights, grad_scores);
    }

    start_weighted_sum<T>(grad_v_, weights, memory_.grad_out(stage), true);
    share(grad_scores);

    float grad_q[GradQPart::kElements];
    start_grad_q(grad_q);
    start_weighted_sum<T>(grad_k_, grad_scores, memory_.q(stage), true);
    await_result<1>(grad_q);
    if (steps_ > 0) {
      memory_.score_ring(steps_ - 1).release();
      add_grad_q(grad_q);
    }
    ++steps_;
    await_result<0>(grad_k_);
    pin(grad_v_);
    row_ring_.release_by_lanes();
    return await_step();
  }

  SDPA_DEVICE void share(const std::uint32_t (&grad_scores)[kRows / 4]) const {
    const Ring<2> ring = memory_.score_ring(steps_);
    ring.await_empty();
    memory_.grad_scores(ring.stage).from_row(warp_ * kWarpRows).write(grad_scores);
    publish_shared();
    __syncwarp();
    if (lane_index() == 0) arrive(ring.full());
  }

  // Of the step before. A branch round the product would serialise it, so the first step multiplies
  // its own dS', and drops the result.
  SDPA_DEVICE void start_grad_q(float (&grad_q)[GradQPart::kElements]) const {
    const Ring<2> ring = memory_.score_ring(max(steps_ - 1, 0));
    ring.await_full();
    start_column_products<T>(
        grad_q, memory_.grad_scores(ring.stage).slab(GradQPart::row_slab(S.dim, group_)),
        memory_.k().slab(GradQPart::column_slab(S.dim, group_)));
  }

  // One part of P' and dS', packed.
  SDPA_DEVICE void find_weights(RowStep step, int part, std::uint32_t* weights,
                                std::uint32_t* grad_scores) const {
    // A step of several parts has one slab, so its parts are tiles.
    using Part = Tile<Softmax::kRows, S.dim>;
    static_assert(Softmax::kRows == kRows || Part::kSlabs == 1);
    const int stage = row_ring_.stage;
    const int own_keys = group_ * kGroupRows;
    Softmax softmax(params_, keys_, lengths_, step, part,
                    shared_at<typename Softmax::Statistics>(memory_.statistics(stage)));
    typename Softmax::Scores scores, grads;
    if constexpr (Softmax::kFetchesEarly) softmax.fetch_lse();
    if constexpr (S.general) softmax.fetch_mask();
    start_row_products<T>(scores, memory_.k().from_row(own_keys),
                          Part{memory_.q(stage).address}[part]);
    start_row_products<T>(grads, memory_.v().from_row(own_keys),
                          Part{memory_.grad_out(stage).address}[part]);
    if constexpr (S.general) {
      softmax.draw();
      await_result<0>(scores);
      pin(grads);
      softmax.differentiate_general(scores, grads);
    } else {
      await_result<1>(scores);
      if constexpr (!Softmax::kFetchesEarly) softmax.fetch_lse();
      softmax.recover_weights(scores);
      await_result<0>(grads);
      softmax.differentiate(scores, grads);
    }
    constexpr int kWords = Softmax::kRows / 4;
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      weights[part * kWords + i] = pack<T>(scores[2 * i], scores[2 * i + 1]);
      grad_scores[part * kWords + i] = pack<T>(grads[2 * i], grads[2 * i + 1]);
    }
  }

  SDPA_DEVICE void add_grad_q(const float (&grad)[GradQPart::kElements]) const {
    const int entry = memory_.step(row_ring_.stage).owed;
    const std::uint32_t staged = memory_.grad_q(warp_);
    const auto write = [&] { store_runs(&shared_at<float>(staged), grad); };
    store_through_shared(write, [&] {
      add_floats(GradQPart::sums(params_, entry, warp_), staged, BackwardMemory<S>::kPartBytes);
    });
  }

  SDPA_DEVICE void store_grad_kv() const {
    if (params_.shares > 1) {
      float* part = grad_k_part<S.dim>(params_, own_place(params_), warp_);
      store_runs(part, grad_k_);
      store_runs(part + kWarpRows * S.dim, grad_v_);
      return;
    }
    const Problem& p = params_.problem;
    const float survivors = S.general ? params_.dropout.scale() : 1;
    store_scaled<T>(p.grad_v, keys_, grad_v_, {survivors, survivors});
    store_scaled<T>(p.grad_k, keys_, grad_k_, {p.scale, p.scale});
  }

  const BackwardParams& params_;
  BackwardMemory<S> memory_;
  int warp_;
  int group_;
  Corner keys_;  // the first of this warp's
  Lengths lengths_;
  Ring<S.stages> row_ring_;
  int steps_ = 0;  // finished, but for the last one's dQ
  float grad_k_[S.dim / 2], grad_v_[S.dim / 2];
};

template <class T, BackwardShape S>
SDPA_DEVICE void attend_backward(const BackwardParams& params) {
  const BackwardMemory<S> memory;
  if (threadIdx.x == 0) {
    constexpr int kWarps = BackwardMemory<S>::kWarps;
    memory.key_ring().init(1, kWarps);
    memory.row_ring().init(1, S.kConsumers);
    memory.score_ring().init(kWarps, kWarps);
    publish_barriers();
  }
  __syncthreads();
  specialize_warps<S.kGroups>(
      [&] { BackwardProducer<S>(params, memory).run(); },
      [&](int warp) { BackwardConsumer<T, S>(params, memory, warp).run(); });
}

}  // namespace sdpa::kernels::cuda::hopper
