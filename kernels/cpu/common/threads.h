// The threads of a backend's plans: those that the host lends, or else one pool for all plans.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "kernels/common/plugin.h"
#include "kernels/cpu/common/thread_pool.h"

namespace sdpa::kernels::cpu {

class Threads {
 public:
  // The first one starts the pool, whose size then stands.
  explicit Threads(int count) : count_(count) {
    if (lender().parallel != nullptr) return;
    static ThreadPool pool(count);
    pool_ = &pool;
    count_ = pool.size();
  }

  int size() const { return count_; }

  // As ThreadPool::run.
  template <class Task>
  void run(std::int64_t count, const Task& task) const {
    if (pool_ != nullptr) return pool_->run(count, task);
    std::atomic<int> arrived = 0;
    std::atomic<std::int64_t> next = 0;
    auto drain = [&] {
      const int thread = arrived++;
      for (std::int64_t index = next++; index < count; index = next++) task(index, thread);
    };
    if (std::min<std::int64_t>(count, count_) <= 1) return drain();
    // Always all of them: OpenMP ends the threads that a smaller team leaves over.
    lender().parallel([](void* closure) { (*static_cast<decltype(drain)*>(closure))(); }, &drain,
                      count_);
  }

 private:
  int count_;
  ThreadPool* pool_ = nullptr;
};

}  // namespace sdpa::kernels::cpu
