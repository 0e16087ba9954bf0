#include "bench/device/cuda/attribution.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "bench/results/statistics.h"

namespace sdpa::cuda {
namespace {

// A call outside every window has the index `windows.size()`. One without times is left out.
std::map<std::uint32_t, std::size_t> windows_by_correlation(const std::vector<ApiCall>& api_calls,
                                                            const std::vector<Window>& windows) {
  std::map<std::uint32_t, std::size_t> index;
  for (const ApiCall& api : api_calls) {
    if (api.start_ns == 0) continue;
    const auto window = std::ranges::lower_bound(windows, api.start_ns, {}, &Window::end_ns);
    const bool inside = window != windows.end() && window->start_ns <= api.start_ns;
    index[api.correlation] = inside ? window - windows.begin() : windows.size();
  }
  return index;
}

}  // namespace

Attribution attribute(Records records, const std::vector<Window>& windows) {
  if (records.dropped > 0) return {fmt::format("CUPTI dropped {} records", records.dropped)};
  const auto window_of = windows_by_correlation(records.api_calls, windows);
  std::vector<std::vector<Work>> launched(windows.size());
  std::ranges::sort(records.work, {}, &Work::start_ns);
  std::size_t after_harness = windows.size();
  for (Work& work : records.work) {
    if (work.start_ns == 0 || work.end_ns < work.start_ns) {
      return {fmt::format("CUPTI has no valid times for {}", work.kernel.name)};
    }
    const auto found = window_of.find(work.correlation);
    const bool by_order = work.in_graph || found == window_of.end();
    const std::size_t window = by_order ? after_harness : found->second;
    if (window == windows.size()) {
      return {fmt::format("{} was launched outside every call", work.kernel.name)};
    }
    if (windows[window].is_aside) continue;
    if (!windows[window].timed) after_harness = window + 1;
    launched[window].push_back(std::move(work));
  }

  Attribution attribution;
  for (std::size_t i = 0; i < windows.size(); ++i) {
    if (windows[i].timed) {
      attribution.calls.push_back(std::move(launched[i]));
    } else if (!windows[i].is_aside && launched[i].size() != 1) {
      return {fmt::format("CUPTI has {} records for one launch between calls", launched[i].size())};
    }
  }
  const auto empty = std::ranges::count(attribution.calls, 0U, &std::vector<Work>::size);
  if (empty > 0 && empty < std::ssize(attribution.calls)) {
    return {fmt::format("{} of {} calls launched nothing", empty, attribution.calls.size())};
  }
  return attribution;
}

double busy_us(const std::vector<Work>& call) {
  std::uint64_t busy_ns = 0;
  std::uint64_t covered_until = 0;
  for (const Work& work : call) {
    const std::uint64_t from = std::max(covered_until, work.start_ns);
    covered_until = std::max(covered_until, work.end_ns);
    busy_ns += covered_until - from;
  }
  return busy_ns / 1e3;
}

double span_us(const std::vector<Work>& call) {
  std::uint64_t span_ns = 0;
  for (const Work& work : call) span_ns = std::max(span_ns, work.end_ns - call.front().start_ns);
  return span_ns / 1e3;
}

std::vector<Kernel> kernels_of(const std::vector<std::vector<Work>>& calls) {
  const auto identity = [](const Kernel& kernel) {
    return std::tie(kernel.name, kernel.grid, kernel.block, kernel.shared_bytes);
  };
  std::vector<Kernel> kernels;
  std::vector<std::vector<double>> times_us;  // [kernel][call]
  for (std::size_t call = 0; call < calls.size(); ++call) {
    for (const Work& work : calls[call]) {
      const std::size_t index =
          std::ranges::find(kernels, identity(work.kernel), identity) - kernels.begin();
      if (index == kernels.size()) {
        kernels.emplace_back(work.kernel).launches = 0;
        times_us.emplace_back(calls.size());
      }
      kernels[index].launches += 1;
      times_us[index][call] += (work.end_ns - work.start_ns) / 1e3;
    }
  }
  for (std::size_t i = 0; i < kernels.size(); ++i) {
    kernels[i].launches /= calls.size();
    kernels[i].time_us = median(times_us[i]);
  }
  return kernels;
}

std::vector<Span> spans_of(const std::vector<Work>& call, std::int64_t offset_ns) {
  std::vector<Span> spans;
  std::map<std::pair<std::uint32_t, int>, std::uint64_t> busy_until;  // by stream and lane
  for (const Work& work : call) {
    int lane = 1;
    while (busy_until[{work.stream, lane}] > work.start_ns) ++lane;
    busy_until[{work.stream, lane}] = work.end_ns;
    spans.push_back({.track = lane == 1 ? fmt::format("stream {}", work.stream)
                                        : fmt::format("stream {} ({})", work.stream, lane),
                     .name = work.kernel.name,
                     .start_us = (static_cast<std::int64_t>(work.start_ns) + offset_ns) / 1e3,
                     .duration_us = (work.end_ns - work.start_ns) / 1e3});
  }
  return spans;
}

std::int64_t peak_bytes(std::vector<Allocation> allocations) {
  std::ranges::stable_sort(allocations, {}, &Allocation::at_ns);
  std::map<std::uint64_t, std::int64_t> bytes_at;
  std::int64_t held = 0;
  std::int64_t peak = 0;
  for (const Allocation& allocation : allocations) {
    held += allocation.bytes - bytes_at[allocation.address];
    bytes_at[allocation.address] = allocation.bytes;
    peak = std::max(peak, held);
  }
  return peak;
}

}  // namespace sdpa::cuda
