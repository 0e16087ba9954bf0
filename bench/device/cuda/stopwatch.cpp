#include "bench/device/cuda/stopwatch.h"

#include <algorithm>
#include <cmath>

#include "bench/device/cuda/activity.h"
#include "bench/results/statistics.h"

namespace sdpa::cuda {
namespace {

constexpr std::size_t kTracedCalls = 3;
// One void round must not leave a backend on another timer than its rivals.
constexpr int kTries = 3;

double median_over(const auto& items, const auto& figure) {
  std::vector<double> figures(items.size());
  std::ranges::transform(items, figures.begin(), figure);
  return median(figures);
}

Owned<CUevent, cuEventDestroy> make_event(CUevent_flags flags) {
  CUevent event = nullptr;
  SDPA_CUDA(cuEventCreate, &event, flags);
  return Owned<CUevent, cuEventDestroy>(event);
}

// Events that every stream of a context waits for, or that wait for every stream.
struct ContextEvents {
  using Function = CUresult (*)(CUcontext, CUevent);
  static constexpr int kSince = 12050;

  Function wait = reinterpret_cast<Function>(newer_entry_point("cuCtxWaitEvent", kSince));
  Function record = reinterpret_cast<Function>(newer_entry_point("cuCtxRecordEvent", kSince));

  bool exist() const { return wait != nullptr && record != nullptr; }
};

}  // namespace

Round time_by_cupti(const Gpu& gpu, const Series& series) {
  std::vector<Window> windows;
  std::vector<double> host_us;
  const auto launch = [&](const Call& call, bool timed) {
    const std::uint64_t start_ns = cupti_ns();
    call();
    const std::uint64_t end_ns = cupti_ns();
    gpu.synchronize();
    windows.push_back({start_ns, end_ns, timed});
    if (timed) host_us.push_back((end_ns - start_ns) / 1e3);
  };
  const Call empty_kernel = [&] { gpu.wait(0); };
  Records records = record_work(gpu, [&] {
    launch(empty_kernel, false);  // CUPTI sets itself up during the first launch
    for (int i = 0; i < series.calls; ++i) {
      if (series.aside) {
        launch(empty_kernel, false);  // so that no work of its own counts as the last call's
        launch(series.aside, false);
        windows.back().is_aside = true;
      }
      launch(series.before_each ? series.before_each : empty_kernel, false);
      launch(series.call, true);
    }
  });

  const auto [voided, calls] = attribute(std::move(records), windows);
  Round round{.voided = voided, .timer = name_of(Timer::cupti)};
  if (!voided.empty()) return round;
  if (calls.front().empty()) {
    throw std::runtime_error("the call gave the GPU nothing to do: no kernel, memset or copy");
  }
  round.median_us = median_over(calls, busy_us);
  round.span_us = median_over(calls, span_us);
  round.host_us = median(host_us);
  round.calls = std::ssize(calls);
  round.kernels = kernels_of(calls);
  if (series.trace) {
    const std::int64_t offset_ns =
        std::llround(now_us() * 1e3) - static_cast<std::int64_t>(cupti_ns());
    for (std::size_t i = 0; i < std::min(calls.size(), kTracedCalls); ++i) {
      std::ranges::move(spans_of(calls[i], offset_ns), std::back_inserter(round.trace));
    }
  }
  return round;
}

Round time_by_events(const Gpu& gpu, const Series& series) {
  const auto start = make_event(CU_EVENT_DEFAULT);
  const auto end = make_event(CU_EVENT_DEFAULT);
  const auto all_streams = make_event(CU_EVENT_DISABLE_TIMING);
  const ContextEvents context_events;
  std::vector<double> calls_us;
  std::vector<double> host_us;
  const auto call = [&] {
    const double start_us = now_us();
    series.call();
    host_us.push_back(now_us() - start_us);
    gpu.make_current();
  };
  for (int i = 0; i < series.calls; ++i) {
    if (series.aside) series.aside();
    if (series.before_each) series.before_each();
    if (context_events.exist()) {
      // The GPU waits while the host queues the call, or the events would time the host.
      gpu.wait(std::min(2 * series.host_us + 100, 5e3));
      SDPA_CUDA(cuEventRecord, start.get(), gpu.stream());
      check(context_events.wait(gpu.context(), start.get()), "cuCtxWaitEvent");
      call();
      check(context_events.record(gpu.context(), all_streams.get()), "cuCtxRecordEvent");
      SDPA_CUDA(cuStreamWaitEvent, gpu.stream(), all_streams.get(), CU_EVENT_WAIT_DEFAULT);
    } else {
      // Nothing on the GPU can hold or await streams that we do not know, so the host does.
      SDPA_CUDA(cuEventRecord, start.get(), gpu.stream());
      gpu.synchronize();
      call();
      gpu.synchronize();
    }
    SDPA_CUDA(cuEventRecord, end.get(), gpu.stream());
    gpu.synchronize();
    float elapsed_ms = 0;
    SDPA_CUDA(cuEventElapsedTime, &elapsed_ms, start.get(), end.get());
    calls_us.push_back(elapsed_ms * 1e3);
  }
  const double median_us = median(calls_us);
  return {.timer = name_of(Timer::events),
          .median_us = median_us,
          .span_us = median_us,
          .host_us = median(host_us),
          .calls = series.calls};
}

bool events_include_host() { return !ContextEvents().exist(); }

std::string try_cupti(const Gpu& gpu) {
  try {
    std::string voided;
    for (int attempt = 0; attempt < kTries; ++attempt) {
      voided = time_by_cupti(gpu, {.call = [&] { gpu.wait(0); }}).voided;
      if (voided.empty()) break;
    }
    return voided;
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

}  // namespace sdpa::cuda
