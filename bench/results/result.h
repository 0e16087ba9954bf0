// What is known about one backend on one case.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "bench/base/enum_table.h"
#include "bench/problem/case.h"
#include "bench/results/accuracy.h"

namespace sdpa {

enum class Status : std::uint8_t {
  ok,
  wrong,
  unsupported,
  skipped,
  out_of_memory,
  crashed,
  timeout
};

inline constexpr auto kStatusNames =
    std::to_array<Named<Status>>({{Status::ok, "ok"},
                                  {Status::wrong, "wrong"},
                                  {Status::unsupported, "unsupported"},
                                  {Status::skipped, "skipped"},
                                  {Status::out_of_memory, "out_of_memory"},
                                  {Status::crashed, "crashed"},
                                  {Status::timeout, "timeout"}});

inline const char* name_of(Status status) { return row_for(status, kStatusNames).name.data(); }

// Wrong, crashed or timed out.
bool is_fault(Status status);

// Timing::timer of a backend that has a device of its own.
inline constexpr const char* kHostTimer = "host";

struct Timing {
  std::string timer;  // "cupti", "events", "steady" or kHostTimer
  double median_us = 0;
  std::array<double, 2> ci_us{};  // of the median, at 95%; the whole range under 6 rounds
  std::vector<double> rounds_us;  // round i of every backend of a case ran in the same block
  std::vector<int> sessions;      // of each round: which set of fresh workers ran it
  // Of each round: a fixed workload's time in the same block, which only the machine changes.
  std::vector<double> calibration_us;
  // Of each round: a loop in the same block that only reads the case's bytes. See has_read_loop.
  std::vector<double> read_loop_us;
  double span_us = 0;      // from a call's first kernel to the end of its last
  double host_us = 0;      // the host's time inside a call
  std::int64_t calls = 0;  // timed, over all rounds
  std::optional<double> clock_mhz;
  std::optional<double> energy_j;    // per call
  std::optional<double> other_load;  // the share of the processors' time that went to others
};

// Over the checked rows. A figure that is NaN or infinite is null in JSON, and reads back as NaN.
struct ErrorSummary {
  double relative = 0;   // ‖got − wanted‖ / ‖wanted‖
  double worst_row = 0;  // the same for the worst row
  double max_abs = 0;
  double pcc = 0;
  double of_limit = 0;                // the largest share of its limit that a row used
  std::optional<double> over_honest;  // the error over that of a kernel that rounds as is usual
  std::int64_t rows = 0;
  // Of a quantised case: the reference's relative distance from that before quantising.
  std::optional<double> quantisation;
};

struct Kernel {
  std::string name;
  double time_us = 0;   // per call, over all of its launches
  double launches = 1;  // per call
  std::array<std::int64_t, 3> grid{};
  std::array<std::int64_t, 3> block{};
  int registers = 0;
  std::int64_t shared_bytes = 0;
};

// What the hardware counted in one call. Never an estimate.
struct Counters {
  std::string unavailable;  // why FLOPs were not counted, or empty
  std::optional<std::uint64_t> tensor_flops;
  std::optional<std::uint64_t> scalar_flops;
  std::map<std::string, std::uint64_t> tensor_flops_by_type;
  std::optional<std::uint64_t> dram_bytes;
  std::optional<std::uint64_t> l2_bytes;
  std::optional<double> tensor_pipe;  // share of the time that it was busy, 0 to 1
  std::optional<double> occupancy;    // 0 to 1
  std::map<std::string, double> metrics;
  Facts refused_metrics;  // those of `measure.metrics` that were not counted, and why
};

// Tensor and scalar FLOPs together, where they were counted.
std::optional<std::uint64_t> executed_flops(const Counters& counters);

// A reason to trust a time less.
struct Caution {
  // The kinds that bear on a decision.
  static constexpr const char* kNoisy = "noisy";
  static constexpr const char* kSharedDevice = "shared_device";

  // Or "throttled", "low_clock", "timer_fallback" or "voided_rounds".
  std::string kind;
  std::string detail;
  bool operator==(const Caution&) const = default;
};

// A case's place in a sweep.
struct Membership {
  std::string sweep;
  // How often the case runs in one step: a model's layers of this kind, or captured calls.
  std::optional<std::int64_t> calls;
  std::optional<std::int64_t> shapes;  // how many different ones those calls have, each new once
  bool operator==(const Membership&) const = default;
};

// A smaller case on which a backend is wrong as it is on a result's own.
struct SmallestFailure {
  Case problem;
  std::string reason;
};

struct Result {
  std::string id;
  // A case is measured once, however many sweeps list it. Never empty.
  std::vector<Membership> sweeps;
  std::string backend;
  Case problem;
  Status status = Status::ok;
  std::string reason;
  std::string likely_cause;             // the end of `reason`, where a known mistake explains it
  bool expected = false;                // a fault that the config's `expect` lists
  Accuracy accuracy = Accuracy::exact;  // what it was verified against
  std::optional<SmallestFailure> smallest;

  std::uint64_t dense_flops = 0;
  std::uint64_t useful_flops = 0;
  std::uint64_t bytes = 0;

  std::optional<Timing> time;    // only where the status is ok, and not from `support`
  bool interleaved = true;       // false where it needed the memory of the other backends
  std::vector<Timing> rechecks;  // measured again in fresh workers, for the paired gate
  std::optional<double> prepare_us;
  std::optional<double> first_call_us;  // on a new shape, with all that it has to prepare
  std::optional<ErrorSummary> error;
  std::map<std::string, ErrorSummary> gradient_errors;  // "dq", "dk", "dv"
  std::optional<bool> gradients_repeat;                 // bit for bit
  std::optional<Counters> counters;
  std::optional<std::int64_t> extra_memory_bytes;  // the peak, beyond inputs and outputs
  std::vector<Kernel> kernels;
  std::vector<Caution> cautions;
  // From the verifier: "lse", "guards", "dropout", "screen". From backends, among others: "isa",
  // "torch_choice" (the torch.* backend that torch.auto chose), "flop_counter" (FlopCounterMode's
  // total) and "padded" (a ragged or paged case that ran as a dense one).
  Facts notes;
  std::string tensors;  // with --save-tensors, relative to the output folder
};

// Clears `interleaved`, and says so in a note.
void mark_not_interleaved(Result& result);
inline constexpr const char* kNotInterleavedNote = "alone";  // also how results.json holds that

// Whether the backend hides the slots past a length under a mask, and so needs them finite.
bool reads_padding(const Result& result);

// Whether the backend was given a key head's query heads as rows, which a plain call does not do.
bool is_folded(const Result& result);

bool has_time(const Result& result);  // and is ok

// A timed result's timer. The host's clock around a backend's own device is the CPU's.
std::string clock_of(const Result& result);

// Of two results of one case in one run: whether their rounds come in pairs.
bool were_interleaved(const Result& a, const Result& b);

}  // namespace sdpa
