// The forward pass: one of three kernels for each task, and the merging of split keys.
#pragma once

#include <variant>

#include "kernels/cpu/flash/paths.h"
#include "kernels/cpu/flash/simd/by_key.h"
#include "kernels/cpu/flash/simd/decode.h"
#include "kernels/cpu/flash/simd/prefill.h"

SDPA_BEGIN_PATH

class Forward {
 public:
  Forward(const Job& job, Arena& arena)
      : job_(job),
        block_(job, arena, only_decodes(job) ? padded(job.tiling.few_rows) : job.tiling.block_rows),
        decodes_(arena.take<Decode>(job.tiling.heads_together)) {
    static_assert(std::is_trivially_destructible_v<Decode>);
    if (only_decodes(job)) arena.align_with(reinterpret_cast<std::uintptr_t>(this) + kPastTheStack);
    for (int i = 0; i < job.tiling.heads_together; ++i) {
      if (decodes_ == nullptr) {
        [[maybe_unused]] const Decode counted(job, arena);
      } else {
        new (decodes_ + i) Decode(job, arena);
      }
    }
#ifdef SDPA_BF16_PAIRS
    if (job.problem.is_quantised()) float_scratch_ = arena.take(avx512::kForward.scratch_size(job));
#endif
    if (job.tiling.cell_keys > 0) {
      tiled_.emplace<ByKey>(job, arena, block_);
    } else if (!only_decodes(job)) {
      tiled_.emplace<Prefill>(job, arena, block_);
    }
  }

  void run(std::span<const Task> tasks) {
    [[maybe_unused]] const Multiplier multiplier;

    for (const Task& task : tasks) {
      const Task* next = &task == &tasks.back() ? nullptr : &task + 1;
      if (ByKey* by_key = std::get_if<ByKey>(&tiled_)) {
        by_key->run(task);
      } else if (job_.problem.topk > 0) {
        attend_by_query(task, next);
      } else {
        attend(task, next);
      }
    }
  }

  void merge(std::span<const Task> parts) {
    for (int head = 0; head < parts[0].kv_heads; ++head) merge(parts, head);
  }

 private:
  // A load waits for a store to the same place in another page. So decode's time moves by up to 7%
  // with where its buffers lie against the stack. This is the best distance on Ice Lake, in bytes.
  static constexpr std::uintptr_t kPastTheStack = 1152;

  HWY_NOINLINE void attend(const Task& task, const Task* next) {
    if (task.rows > job_.tiling.few_rows) {
      block_.assign(task);
      std::get<Prefill>(tiled_).run(next);
    } else if (job_.problem.is_quantised()) {
      decode_codes(task);
    } else {
      with_input_type(job_.problem.dtype(), [&]<class T>(T) { decode<T>(task); });
    }
  }

#ifdef SDPA_BF16_PAIRS
  // Pairs of bf16 are of no use to it.
  void decode_codes(const Task& task) { avx512::kForward.run(job_, {&task, 1}, float_scratch_); }
  float* float_scratch_ = nullptr;
#else
  HWY_NOINLINE void decode_codes(const Task& task) { decode<Code>(task); }
#endif

  // At most a block of the rows of the task's first query, and only the keys that it has.
  Task first_query_of(Task task) const {
    const int group = block_.group;
    const auto keys = chosen_keys(job_.problem, task.b, static_cast<int>(task.first_row / group));
    task.rows =
        std::min<std::int64_t>({task.rows, job_.tiling.block_rows, group - task.first_row % group});
    task.keys.end = std::min(task.keys.end, static_cast<int>(keys.size()));
    return task;
  }

  void attend_by_query(Task rest, const Task* next) {
    for (Task query = first_query_of(rest), later; rest.rows > 0; query = later) {
      rest.first_row += query.rows;
      rest.rows -= query.rows;
      const Task* source = rest.rows > 0 ? &rest : next;
      if (source != nullptr) later = first_query_of(*source);
      attend(query, source != nullptr ? &later : nullptr);
    }
  }

  Task head_of(Task task, int head) const {
    task.kv_head += head;
    task.kv_heads = 1;
    if (task.partial >= 0) task.partial += head * forward_partial_size(job_.problem, task.rows);
    return task;
  }

  // The task's heads take turns at each tile.
  template <class T>
  void decode(const Task& task) {
    const std::span<Decode> heads(decodes_, task.kv_heads);
    for (int head = 0; head < task.kv_heads; ++head) heads[head].start<T>(head_of(task, head));
    for (int key = task.keys.begin; key < task.keys.end; key += kDecodeKeys) {
      for (Decode& head : heads) head.step<T>(key);
    }
    for (Decode& head : heads) head.finish<T>();
  }

  // Brings the parts to a common peak, and adds them into the first.
  void merge(std::span<const Task> parts, int head) {
    const auto partial_of = [&](const Task& task) { return Partial(job_, head_of(task, head)); };
    const Scoring scoring(job_.problem);
    block_.assign(head_of(parts[0], head));
    for (const Task& task : parts) {
      for (int row = 0; row < block_.count; row += kLanes) {
        store(Max(load(block_.peak + row), load(partial_of(task).peak + row)), block_.peak + row);
      }
    }
    const Matrix sums = partial_of(parts[0]).sums;
    for (const Task& task : parts) {
      const Partial part = partial_of(task);
      for (int row = 0; row < block_.count; row += kLanes) {
        const Floats shrink = scoring.weight(load(part.peak + row), load(block_.peak + row));
        store(MulAdd(load(part.total + row), shrink, load(block_.total + row)), block_.total + row);
        store(shrink, block_.factor + row);
      }
      for (int row = 0; row < block_.count; ++row) {
        for (int dim = 0; dim < job_.problem.head_dim_v; dim += kLanes) {
          float* to = sums.row(row) + dim;
          const Floats before = &task == parts.data() ? Zero(kFloats) : load(to);
          store(MulAdd(load(part.sums.row(row) + dim), splat(block_.factor[row]), before), to);
        }
      }
    }
    write_output(block_, scoring, sums);
  }

  const Job& job_;
  Block block_;
  Decode* const decodes_;                               // one for each head of a task
  std::variant<std::monostate, Prefill, ByKey> tiled_;  // their scratch is large
};

SDPA_END_PATH
