// Leaves the caches as a model does between two calls of attention.
#pragma once

#include <functional>

#include "bench/device/cpu/threads.h"
#include "bench/device/device.h"

namespace sdpa::cpu {

class ModelCache {
 public:
  explicit ModelCache(const Measure& measure);

  // A token ends with the output layer, which leaves nothing in the caches. Code takes several
  // layers to win its place back.
  void end_a_token();

  // Reads the next layer's weights. Then the inputs are as that layer has left them.
  void pass_a_layer(std::span<const InputMemory> inputs);

 private:
  void on_each_thread(const std::function<void(int)>& work);

  int threads_;
  Ballast weights_;
  std::size_t bytes_per_thread_;
  std::size_t offset_ = 0;
  // GOMP_parallel, once the backend has loaded a runtime of OpenMP.
  std::optional<void (*)(void (*)(void*), void*, unsigned, unsigned)> openmp_;
};

}  // namespace sdpa::cpu
