// Tile sizes and the division of work among threads. Both follow from sizes alone, never from the
// tensors' values, so that results repeat bit for bit.
#pragma once

#include <optional>
#include <vector>

#include "kernels/cpu/flash/job.h"

namespace sdpa::kernels::cpu {

struct Machine {
  int threads = 1;
  std::int64_t l1_bytes = 0;
  std::int64_t l2_bytes = 0;
  std::optional<int> streams;  // as Tiling::streams, where the user has chosen them
  Extensions extensions;
};

Machine this_machine(int threads);

// Consecutive entries of Schedule::tasks.
struct TaskRun {
  std::size_t first = 0;
  std::size_t count = 0;
};

struct Schedule {
  Tiling tiling;
  std::vector<Task> tasks;
  std::vector<TaskRun> mask_copies;  // the panels of Job::mask_copy, before all else
  std::vector<TaskRun> shares;       // what a thread takes at a time, in this order
  std::vector<TaskRun> merges;       // tasks that add to one result
  bool has_equal_shares = false;     // which then lie in the order of K and V
  bool surveys_mask = false;         // before the copy, which the survey may call off
  std::int64_t partials_size = 0;
  std::int64_t mask_copy_size = 0;
};

// A task is at most one block of rows. Its keys are split where rows alone cannot feed the threads.
// Under top-k, a task of several queries is a stretch, or else is taken a query at a time.
Schedule schedule_forward(const Problem& problem, const Pass& pass, const Machine& machine);

// A task owns dK and dV of a key head. Its rows are split where key heads cannot feed the threads.
Schedule schedule_backward(const Problem& problem, const Pass& pass, const Machine& machine);

}  // namespace sdpa::kernels::cpu
