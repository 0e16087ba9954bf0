// Threads that share out numbered tasks. A call allocates nothing and starts no thread.
#pragma once

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

#include "kernels/cpu/common/placement.h"

namespace sdpa::kernels::cpu {

class ThreadPool {
 public:
  // The calling thread counts as one of `threads`.
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int size() const { return static_cast<int>(workers_.size()) + 1; }

  // Calls task(index, thread) for each index below `count`, with `thread` below size(), and waits
  // for all. Indices are handed out in order, so put long tasks first. A task must not throw.
  // Threads watch for the next call for a fraction of a millisecond, and then sleep.
  template <class Task>
  void run(std::int64_t count, const Task& task) {
    dispatch({count, &task, [](const void* closure, std::int64_t index, int thread) {
                (*static_cast<const Task*>(closure))(index, thread);
              }});
  }

 private:
  struct Job {
    std::int64_t count = 0;
    const void* closure = nullptr;
    void (*call)(const void* closure, std::int64_t index, int thread) = nullptr;
  };

  void keep_off_callers_cpu();
  void dispatch(const Job& job);
  void drain(int thread);
  void serve(int thread);
  void stop();

  // A worker reads job_ only while it is counted in inside_ and has seen open_. So the caller
  // never waits for one that is still waking up.
  Job job_;
  std::atomic<bool> open_ = false;
  std::atomic<bool> stopping_ = false;
  std::atomic<int> calls_ = 0;
  alignas(64) std::atomic<int> inside_ = 0;
  alignas(64) std::atomic<std::int64_t> next_ = 0;
  std::vector<std::thread> workers_;
  Placement placement_;
};

}  // namespace sdpa::kernels::cpu
