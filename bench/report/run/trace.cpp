// trace.json, in the Trace Event format that Perfetto and chrome://tracing open.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "bench/report/run/formats.h"
#include "bench/results/format.h"

namespace sdpa {
namespace {

struct Slice {
  const Span* span;
  double start_us;
  double end_us;
};

// Eighths of a microsecond are exact both in binary and in nanoseconds, so that no reader's
// rounding can make a span end after its parent.
double on_grid(double us) { return std::round(us * 8) / 8; }

// Spans of one thread must nest, so one that straddles the end of another goes to a further lane.
std::vector<std::vector<Slice>> lanes_of(std::vector<Slice> slices) {
  std::ranges::stable_sort(slices, {},
                           [](const Slice& s) { return std::pair(s.start_us, -s.end_us); });
  std::vector<std::vector<Slice>> lanes;
  std::vector<std::vector<double>> open_ends;
  for (const Slice& slice : slices) {
    std::size_t lane = 0;
    for (; lane < lanes.size(); ++lane) {
      std::vector<double>& ends = open_ends[lane];
      while (!ends.empty() && ends.back() <= slice.start_us) ends.pop_back();
      if (ends.empty() || slice.end_us <= ends.back()) break;
    }
    lanes.resize(std::max(lanes.size(), lane + 1));
    open_ends.resize(lanes.size());
    lanes[lane].push_back(slice);
    open_ends[lane].push_back(slice.end_us);
  }
  return lanes;
}

std::string naming_event(const char* kind, int process, int thread, const std::string& name) {
  return fmt::format(R"({{"ph":"M","name":"{}","pid":{},"tid":{},"args":{{"name":{}}}}})", kind,
                     process, thread, to_text(name));
}

std::string slice_event(const Slice& slice, int process, int thread) {
  return fmt::format(
      R"({{"ph":"X","name":{},"pid":{},"tid":{},"ts":{},"dur":{},"args":{{"duration_us":{}}}}})",
      to_text(slice.span->name), process, thread, slice.start_us, slice.end_us - slice.start_us,
      slice.span->duration_us);
}

}  // namespace

std::string trace_report(const Run& run) {
  double origin_us = INFINITY;
  for (const Span& span : run.trace) origin_us = std::min(origin_us, span.start_us);
  std::map<std::string, std::map<std::string, std::vector<Slice>>> processes;
  for (const Span& span : run.trace) {
    const double start_us = span.start_us - origin_us;
    if (!std::isfinite(start_us + span.duration_us) || span.duration_us < 0) continue;
    processes[span.process][span.track].push_back(
        {&span, on_grid(start_us), on_grid(start_us + span.duration_us)});
  }

  Words events;
  int process = 0;
  int thread = 0;
  for (const auto& [process_name, tracks] : processes) {
    events.push_back(naming_event("process_name", ++process, thread + 1, process_name));
    for (const auto& [track, slices] : tracks) {
      std::string name = track;
      for (const std::vector<Slice>& lane : lanes_of(slices)) {
        events.push_back(naming_event("thread_name", process, ++thread, name));
        for (const Slice& slice : lane) events.push_back(slice_event(slice, process, thread));
        name = track + ", overlapping";
      }
    }
  }
  return "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n" + join(events, ",\n") + "\n]}\n";
}

}  // namespace sdpa
