// The forward pass: either kernel for each task, and the merging of split keys.
#pragma once

#include "kernels/cpu/flash/simd/decode.h"
#include "kernels/cpu/flash/simd/prefill.h"

SDPA_BEGIN_PATH

class Forward {
 public:
  Forward(const Job& job, Arena& arena)
      : job_(job), block_(job, arena, job.tiling.block_rows), decode_(job, arena, block_) {
    const std::int64_t rows = std::int64_t{job.problem.seq_q} * job.problem.group();
    if (rows > job.tiling.few_rows) prefill_.emplace(job, arena, block_);
  }

  void run(std::span<const Task> tasks) {
    [[maybe_unused]] const Multiplier multiplier;

    for (const Task& task : tasks) {
      block_.assign(task);
      if (task.rows <= job_.tiling.few_rows) {
        decode_.run();
      } else {
        prefill_->run(&task == &tasks.back() ? nullptr : &task + 1);
      }
    }
  }

  // Brings the parts to a common peak, and adds them into the first.
  void merge(std::span<const Task> parts) {
    const Scoring scoring(job_.problem);
    block_.assign(parts[0]);
    for (const Task& task : parts) {
      for (int row = 0; row < block_.count; row += kLanes) {
        store(Max(load(block_.peak + row), load(Partial(job_, task).peak + row)),
              block_.peak + row);
      }
    }
    const Matrix sums = Partial(job_, parts[0]).sums;
    for (const Task& task : parts) {
      const Partial part(job_, task);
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

 private:
  const Job& job_;
  Block block_;
  Decode decode_;
  std::optional<Prefill> prefill_;  // its scratch is large
};

SDPA_END_PATH
