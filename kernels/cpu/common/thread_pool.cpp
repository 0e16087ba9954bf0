#include "kernels/cpu/common/thread_pool.h"

#include <pthread.h>

#include <chrono>

namespace sdpa::kernels::cpu {
namespace {

// Long enough to bridge back-to-back calls, short enough not to disturb the next backend.
constexpr std::chrono::microseconds kWatch{300};

void await_change(const std::atomic<int>& value, int old) {
  const auto deadline = std::chrono::steady_clock::now() + kWatch;
  while (value == old && std::chrono::steady_clock::now() < deadline) {
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
  }
  value.wait(old);
}

}  // namespace

ThreadPool::ThreadPool(int threads) {
  try {
    for (int thread = 1; thread < threads; ++thread) {
      workers_.emplace_back([this, thread] { serve(thread); });
    }
  } catch (...) {
    stop();
    throw;
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  ++calls_;
  calls_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

// A refusal is harmless: the scheduler then places the workers.
void ThreadPool::keep_off_callers_cpu() {
  const auto others = placement_.after_a_move(size());
  if (!others) return;
  for (std::thread& worker : workers_) {
    pthread_setaffinity_np(worker.native_handle(), sizeof *others, &*others);
  }
}

void ThreadPool::dispatch(const Job& job) {
  if (job.count <= 1 || workers_.empty()) {
    for (std::int64_t index = 0; index < job.count; ++index) job.call(job.closure, index, 0);
    return;
  }
  keep_off_callers_cpu();
  job_ = job;
  next_ = 0;
  open_ = true;
  ++calls_;
  calls_.notify_all();
  drain(0);
  open_ = false;
  for (int inside = inside_; inside != 0; inside = inside_) await_change(inside_, inside);
}

void ThreadPool::drain(int thread) {
  const Job job = job_;
  for (std::int64_t index = next_++; index < job.count; index = next_++) {
    job.call(job.closure, index, thread);
  }
}

void ThreadPool::serve(int thread) {
  for (int seen = 0; !stopping_;) {
    await_change(calls_, seen);
    seen = calls_;
    ++inside_;
    if (open_) drain(thread);
    if (--inside_ == 0) inside_.notify_one();
  }
}

}  // namespace sdpa::kernels::cpu
