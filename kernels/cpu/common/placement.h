// Where the threads that help a caller should run.
#pragma once

#include <sched.h>

#include <optional>

namespace sdpa::kernels::cpu {

// Linux often wakes a thread on its waker's core, and takes milliseconds to part them. So helpers
// keep off the caller's processor.
class Placement {
 public:
  Placement() { sched_getaffinity(0, sizeof usable_, &usable_); }

  // The helpers' new processors, if the caller has moved and `threads` have one each.
  std::optional<cpu_set_t> after_a_move(int threads) {
    const int cpu = sched_getcpu();
    if (cpu == callers_cpu_ || threads > CPU_COUNT(&usable_)) return std::nullopt;
    callers_cpu_ = cpu;
    cpu_set_t others = usable_;
    CPU_CLR(cpu, &others);
    return others;
  }

 private:
  cpu_set_t usable_{};
  int callers_cpu_ = -1;
};

}  // namespace sdpa::kernels::cpu
