// How well a result used the device: its rates, its waste, and its place under the roofline.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "bench/results/run.h"

namespace sdpa {

enum class Bound : std::uint8_t { compute, memory, cache, launch };

const char* name_of(Bound bound);

// The least time in which the device, at its measured peaks, could do a case's useful work.
struct Roof {
  Bound bound = Bound::compute;
  double limit_us = 0;
  double share = 0;           // limit_us over the result's median
  bool is_read_loop = false;  // the limit is the time of the case's read loop
};

struct Efficiency {
  std::optional<double> tflops;      // useful
  std::optional<double> gb_per_s;    // of the bytes needed
  std::optional<double> flop_waste;  // executed over useful
  std::optional<double> byte_waste;  // moved to or from main memory, over needed
  std::optional<Roof> roof;
  std::string verdict;  // empty where there is neither a roof nor waste to speak of
};

// The run that measured this backend: one of `run.parts`, or `run` itself.
const Run& origin_of(const Run& run, const std::string& backend);

// Keeps the better of two measurements of one device.
void raise_peaks(Peaks& peaks, const Peaks& other);

// The key in Peaks::flops_per_s of a case's peak: its dtype, or its output's where that has none.
std::string peak_name(const Peaks& peaks, const Case& c);

// Whether the backend widens a quantised cache and then attends, in place of reading its codes.
bool is_dequantised(const Result& result);

// Whether a case has so many FLOPs for each byte that compute bounds it on most devices.
bool is_compute_intense(const Result& result);

// Whether a case does little but read, as decoding does. On a CPU, a loop that only reads its bytes
// is then timed beside it.
bool has_read_loop(const Result& result, const Measure& measure);

// Empty unless the time is far shorter than the device, at the run's peaks, needs for the work.
std::string why_time_is_false(const Result& result, const Run& run);

Efficiency efficiency_of(const Result& result, const Run& run);

}  // namespace sdpa
