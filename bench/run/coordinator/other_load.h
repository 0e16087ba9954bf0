// What other processes take of this run's processors.
#pragma once

#include <vector>

#include "bench/run/coordinator/worker_pool.h"

namespace sdpa {

class OtherLoad {
 public:
  explicit OtherLoad(const WorkerPool& pool);

  // Of the time since this was made, from 0 to 1.
  double share() const;

 private:
  double others_s() const;

  const WorkerPool& pool_;
  std::vector<int> cpus_;
  double start_s_;
  double start_us_;
};

}  // namespace sdpa
