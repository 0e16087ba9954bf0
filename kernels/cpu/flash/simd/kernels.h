// Defines the kernels of one path. See target.h.
#pragma once

#include "kernels/cpu/flash/paths.h"
#include "kernels/cpu/flash/simd/backward.h"
#include "kernels/cpu/flash/simd/forward.h"

SDPA_BEGIN_PATH

template <class Worker>
std::size_t scratch_size(const Job& job) {
  Arena arena;
  const Worker counted(job, arena);
  return arena.used();
}

template <class Worker, void (Worker::*kStep)(std::span<const Task>)>
void work(const Job& job, std::span<const Task> tasks, float* scratch) {
  Arena arena(scratch);
  (Worker(job, arena).*kStep)(tasks);
}

template <class Worker>
constexpr Pass kPass{kLanes,
                     kPanelRows,
                     kMostTileKeys,
                     kMostStreamedRows,
                     kKeyStep,
                     scratch_size<Worker>,
                     work<MaskCopier, &MaskCopier::run>,
                     work<Worker, &Worker::run>,
                     work<Worker, &Worker::merge>};

#ifndef SDPA_BACKWARD_ONLY
constinit const Pass kForward = kPass<Forward>;
#endif
#ifndef SDPA_FORWARD_ONLY
constinit const Pass kBackward = kPass<Backward>;
#endif

SDPA_END_PATH
