// The two ways to time calls on a GPU: CUPTI's records, and CUDA events.
#pragma once

#include <string>

#include "bench/device/cuda/gpu.h"
#include "bench/device/device.h"

namespace sdpa::cuda {

struct Series {
  Call call;
  int calls = 1;
  Call aside;          // empty, or whatever comes first before each call, untimed
  Call before_each;    // empty, or it queues exactly one kernel, which is not timed
  double host_us = 0;  // the host's time inside a call, where it is known
  bool trace = false;
};

// Each call starts on an idle GPU and ends before the next, whichever streams it uses. Both throw
// where the call does; the first also where no call launched anything.
Round time_by_cupti(const Gpu& gpu, const Series& series);
Round time_by_events(const Gpu& gpu, const Series& series);

// True on a driver before CUDA 12.5, where the events also time the host's launch and its wait.
bool events_include_host();

// Times a kernel with CUPTI, which has been claimed. Returns why that failed, or nothing.
std::string try_cupti(const Gpu& gpu);

}  // namespace sdpa::cuda
