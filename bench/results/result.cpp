#include "bench/results/result.h"

#include "bench/results/measure.h"
#include "bench/results/names.h"

namespace sdpa {

const char* name_of(Status status) { return kStatusNames.at(static_cast<int>(status)).data(); }
const char* name_of(Timer timer) { return kTimerNames.at(static_cast<int>(timer)).data(); }
const char* name_of(Cache cache) { return kCacheNames.at(static_cast<int>(cache)).data(); }
const char* name_of(Load load) { return kLoadNames.at(static_cast<int>(load)).data(); }
const char* name_of(Launch launch) { return kLaunchNames.at(static_cast<int>(launch)).data(); }

bool is_fault(Status status) {
  return status == Status::wrong || status == Status::crashed || status == Status::timeout;
}

bool has_time(const Result& result) { return result.status == Status::ok && result.time; }

bool reads_padding(const Result& result) {
  return result.notes.contains("padded") || result.notes.contains("reads_padding");
}

std::string clock_of(const Result& result) {
  return result.time->timer == "host" ? "steady" : result.time->timer;
}

bool were_interleaved(const Result& a, const Result& b) {
  return !a.notes.contains("alone") && !b.notes.contains("alone");
}

std::optional<std::uint64_t> executed_flops(const Counters& counters) {
  if (!counters.tensor_flops && !counters.scalar_flops) return std::nullopt;
  return counters.tensor_flops.value_or(0) + counters.scalar_flops.value_or(0);
}

}  // namespace sdpa
