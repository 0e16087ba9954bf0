// Memory, timer, counters and limits of the device that a worker runs on.
#pragma once

#include <dlpack/dlpack.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "bench/results/run.h"
#include "bench/tensor/dtype.h"

namespace sdpa {

// Queues or makes one call of a backend. It throws where the backend fails.
using Call = std::function<void()>;

// Runs untimed between the calls of a round, and after the last. It is told whether a call has just
// been made, and whether another is to come. It may give the device work, and waits for that.
using Between = std::function<void(bool after_call, bool before_call)>;

struct Round {
  std::string voided;  // why the round must not be used, or empty
  std::string timer;
  double median_us = 0;  // over the round's calls, as are span and host
  double span_us = 0;
  double host_us = 0;
  std::int64_t calls = 0;
  std::optional<double> clock_mhz;
  std::optional<double> energy_j;  // per call
  std::optional<int> cpu;          // where it ended, if the threads leave processors free
  std::vector<Kernel> kernels;
  std::vector<Caution> cautions;
  std::vector<Span> trace;  // with DeviceOptions::trace: a few calls' kernels; `process` is empty
};

// Under Cache::model: an input that the model has just written, or else last touched a token ago.
struct InputMemory {
  std::span<std::byte> memory;
  bool is_fresh = true;
};

struct DeviceOptions {
  Measure measure;       // resolved: nothing in it is automatic
  bool profile = false;  // leave CUPTI to a profiler
  bool trace = false;
  std::string libraries;  // the program's library_folder(), for the CUDA module
};

// The key of describe() that says why the native backends cannot run. Absent where they can.
inline constexpr const char* kNoNativeBackends = "no_native_backends";

// How long peaks are measured. `least` is for a run in which nothing depends on them.
enum class Effort : std::uint8_t { least, quick, full };

class Device {
 public:
  struct Copy {
    std::byte* to = nullptr;
    std::span<const std::byte> from;
  };

  Device() = default;
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device() = default;

  // Loads what the timer needs, and returns its versions. It comes after the backend has loaded,
  // since a framework brings its own.
  virtual Facts load_libraries() { return {}; }

  virtual DLDevice id() const = 0;
  virtual void* stream() = 0;
  // "device" (its name) and "driver", and whatever else bears on its speed.
  virtual Facts describe() = 0;
  // `full` spends about 1 s, and the others at most 0.3 s.
  virtual Peaks measure_peaks(Effort effort) = 0;
  // The microseconds of a short, fixed workload of the harness's own, which only the machine moves.
  // `cpu` is that of the round which it is to explain.
  virtual double calibrate(std::optional<int> cpu) = 0;

  // Aligned to 256 bytes. Throws OutOfMemory.
  virtual std::byte* allocate(std::size_t bytes) = 0;
  // The same for memory of which only a little will ever be touched.
  virtual std::byte* reserve(std::size_t bytes) { return allocate(bytes); }
  virtual void release(std::byte* memory) noexcept = 0;
  // These three have finished when they return.
  virtual void write(std::span<const Copy> copies) = 0;
  virtual void read(std::span<std::byte> to, const std::byte* from) = 0;
  virtual void fill(std::byte* to, std::byte value, std::size_t bytes) = 0;
  // Waits for all work, on any stream. Throws if some of it failed.
  virtual void synchronize() = 0;

  // The most memory held beyond what was held at the start. Asking for it ends the watch.
  virtual void start_memory_watch() = 0;
  virtual std::optional<std::int64_t> peak_extra_memory() = 0;

  // Times calls for some milliseconds, or one call where that is longer. `call_s` is the wall time
  // of one warm call. Throws where the call gives the device nothing to do.
  virtual Round time_round(const Call& call, double call_s, const Between& between) = 0;
  // Of the case whose calls follow, until `end_case`.
  virtual void set_inputs(const std::vector<InputMemory>& /*inputs*/) {}
  // The call as it is timed. A graph is captured, and launched once, unless the case has one.
  virtual Call as_launched(const Call& call) { return call; }
  // Drops what was kept for this case's call, such as a captured graph.
  virtual void end_case() = 0;
  // Where counting is impossible it says why, and does not throw. `dtype` is the case's: some
  // processors count the FLOPs of one type and miss those of another.
  virtual Counters count(const Call& call, DType dtype) = 0;
  // One call, in the run's cache state, for Nsight to capture.
  virtual void profile(const Call& call) = 0;
};

// Of `allocate` or `reserve`, which goes back to its device.
struct ReleaseToDevice {
  Device* device = nullptr;
  void operator()(std::byte* memory) const { device->release(memory); }
};
using OwnedMemory = std::unique_ptr<std::byte, ReleaseToDevice>;

// Microseconds on the steady clock, which all processes of a machine share.
double now_us();

}  // namespace sdpa
