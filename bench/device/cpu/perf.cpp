#include "bench/device/cpu/perf.h"

#include <fmt/core.h>
#include <linux/perf_event.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <cstring>
#include <filesystem>

#include "bench/base/errors.h"
#include "bench/device/cpu/loops.h"

namespace sdpa::cpu {
namespace {

constexpr std::array<std::pair<std::string_view, Event>, 7> kNamedEvents{{
    {"cycles", {PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES}},
    {"instructions", {PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS}},
    {"cache-references", {PERF_TYPE_HARDWARE, PERF_COUNT_HW_CACHE_REFERENCES}},
    {"cache-misses", {PERF_TYPE_HARDWARE, PERF_COUNT_HW_CACHE_MISSES}},
    {"branch-misses", {PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_MISSES}},
    {"page-faults", {PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS}},
    {"task-clock", {PERF_TYPE_SOFTWARE, PERF_COUNT_SW_TASK_CLOCK}},
}};

Event raw_event(std::uint64_t code, std::uint64_t unit_mask, std::uint64_t weight) {
  return {PERF_TYPE_RAW, code | unit_mask << 8, weight};
}

std::string explain(int error) {
  if (error == EACCES || error == EPERM) {
    return "perf events are forbidden: set the sysctl kernel.perf_event_paranoid to 2 or less, "
           "and give a container CAP_PERFMON";
  }
  if (error == ENOENT || error == ENODEV || error == EOPNOTSUPP || error == ENOSYS) {
    return "the kernel offers no hardware counters here, as in most virtual machines";
  }
  return fmt::format("perf_event_open failed: {}", std::strerror(error));
}

// One event on each thread that the process has now, and on those that they start.
class ProcessCounter {
 public:
  ProcessCounter() = default;
  ProcessCounter(const ProcessCounter&) = delete;
  ProcessCounter& operator=(const ProcessCounter&) = delete;
  ~ProcessCounter() {
    for (const int file : files_) close(file);
  }

  void open(const Event& event) {
    perf_event_attr attributes{};
    attributes.size = sizeof(attributes);
    attributes.type = event.type;
    attributes.config = event.config;
    attributes.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
    attributes.disabled = attributes.inherit = 1;
    attributes.exclude_kernel = attributes.exclude_hv = 1;
    for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
      const pid_t thread = std::stoi(task.path().filename());
      const auto file =
          syscall(SYS_perf_event_open, &attributes, thread, -1, -1, PERF_FLAG_FD_CLOEXEC);
      if (file >= 0) {
        files_.push_back(static_cast<int>(file));
      } else if (errno != ESRCH) {  // else the thread has just ended
        throw CannotCount(explain(errno));
      }
    }
  }

  std::uint64_t total() const {
    std::uint64_t sum = 0;
    for (const int file : files_) {
      struct {
        std::uint64_t count, enabled_ns, running_ns;
      } reading{};
      if (read(file, &reading, sizeof(reading)) != sizeof(reading) ||
          reading.running_ns < reading.enabled_ns) {
        throw CannotCount("the counters ran for only part of the call: another program uses them");
      }
      sum += reading.count;
    }
    return sum;
  }

 private:
  std::vector<int> files_;
};

// Starts or stops all the counters that this thread has opened.
void switch_counters(int option) {
  if (prctl(option, 0, 0, 0, 0) != 0) throw CannotCount(explain(errno));
}

}  // namespace

Event event_named(std::string_view name) {
  std::string known;
  for (const auto& [known_name, event] : kNamedEvents) {
    if (name == known_name) return event;
    known += fmt::format("{}, ", known_name);
  }
  if (name.starts_with('r')) {
    Event event{.type = PERF_TYPE_RAW};
    const char* last = name.data() + name.size();
    const auto [end, error] = std::from_chars(name.data() + 1, last, event.config, 16);
    if (error == std::errc() && end == last) return event;
  }
  throw InputError(fmt::format(
      "measure.metrics: the CPU has no counter '{}'; it has {}and raw events such as r00c0", name,
      known));
}

std::vector<Event> flop_events(std::string_view vendor, std::int64_t family) {
  if (vendor == "GenuineIntel" && family == 6) {
    // FP_ARITH_INST_RETIRED, grouped by the lanes of an instruction. An FMA counts twice.
    return {raw_event(0xc7, 0x03, 1), raw_event(0xc7, 0x04, 2), raw_event(0xc7, 0x18, 4),
            raw_event(0xc7, 0x60, 8), raw_event(0xc7, 0x80, 16)};
  }
  if (vendor == "AuthenticAMD" && family >= 0x17) {
    // fp_ret_sse_avx_ops.all. From Zen 5 on, the mask's upper bits pick one type, or all when zero.
    const std::uint64_t all = family == 0x17 ? 0xff : family == 0x19 ? 0x1f : 0x0f;
    return {raw_event(0x03, all, 1)};
  }
  return {};
}

std::uint64_t count_events(const std::vector<Event>& events, const Call& prepare,
                           const Call& call) {
  std::uint64_t sum = 0;
  for (const Event& event : events) {
    ProcessCounter counter;
    counter.open(event);
    prepare();
    switch_counters(PR_TASK_PERF_EVENTS_ENABLE);
    call();
    switch_counters(PR_TASK_PERF_EVENTS_DISABLE);
    sum += counter.total() * event.weight;
  }
  return sum;
}

void check_flop_events(const std::vector<Event>& events, DType dtype) {
  if (events.empty()) throw CannotCount("no FLOP counter is known for this processor");
  constexpr std::int64_t kSteps = 20000;
  for (const ArithmeticUnit& unit : arithmetic_units()) {
    if (!unit.serves(dtype)) continue;
    const std::uint64_t counted = count_events(events, [] {}, [&] { unit.run(kSteps); });
    if (!(std::abs(counted / (unit.flops_per_step * kSteps) - 1) <= 0.001)) {
      throw CannotCount(
          fmt::format("this processor's counters do not count the FLOPs of {}", unit.name));
    }
  }
}

}  // namespace sdpa::cpu
