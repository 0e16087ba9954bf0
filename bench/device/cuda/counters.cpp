#include "bench/device/cuda/counters.h"

#include <cupti_profiler_target.h>
#include <cupti_range_profiler.h>
#include <cupti_target.h>

#include "bench/device/cuda/cupti.h"

#define SDPA_RANGE(name, ...)                                                    \
  SDPA_CUPTI_WITH(cuptiRangeProfiler##name, CUpti_RangeProfiler_##name##_Params, \
                  .pRangeProfilerObject = profiler __VA_OPT__(, ) __VA_ARGS__)

namespace sdpa::cuda {
namespace {

using Profiler = CUpti_RangeProfiler_Object*;

void disable(Profiler profiler) {
  CUpti_RangeProfiler_Disable_Params params{CUpti_RangeProfiler_Disable_Params_STRUCT_SIZE, nullptr,
                                            profiler};
  SDPA_CUPTI_FUNCTION(cuptiRangeProfilerDisable)(&params);
}

std::vector<std::uint8_t> empty_data(Profiler profiler, const MetricPlan& plan) {
  std::vector<const char*> names = plan.names();
  std::vector<std::uint8_t> data(SDPA_RANGE(GetCounterDataSize, .pMetricNames = names.data(),
                                            .numMetrics = names.size(), .maxNumOfRanges = 1,
                                            .maxNumRangeTreeNodes = 1)
                                     .counterDataSize);
  SDPA_CUPTI_WITH(cuptiRangeProfilerCounterDataImageInitialize,
                  CUpti_RangeProfiler_CounterDataImage_Initialize_Params,
                  .pRangeProfilerObject = profiler, .counterDataSize = data.size(),
                  .pCounterData = data.data());
  return data;
}

// True after the last pass.
bool run_pass(Profiler profiler, const Gpu& gpu, const Call& call) {
  const auto close = [&] {
    SDPA_RANGE(PopRange);
    return SDPA_RANGE(Stop).isAllPassSubmitted != 0;
  };
  SDPA_RANGE(Start);
  SDPA_RANGE(PushRange, .pRangeName = "call");
  try {
    gpu.synchronize();  // nothing else orders a non-blocking stream after the range's start
    call();
    gpu.synchronize();
  } catch (...) {
    try {
      close();
    } catch (const CuptiError&) {  // NOLINT(bugprone-empty-catch): the call's error is the cause
    }
    throw;
  }
  return close();
}

}  // namespace

MetricPlan plan_metrics(const Gpu& gpu, const std::vector<std::string>& user_metrics) {
  SDPA_CUPTI_WITH(cuptiProfilerInitialize, CUpti_Profiler_Initialize_Params);
  const char* chip = SDPA_CUPTI_WITH(cuptiDeviceGetChipName, CUpti_Device_GetChipName_Params,
                                     .deviceIndex = static_cast<std::size_t>(gpu.device()))
                         .pChipName;
  std::vector<std::uint8_t> available;
  const auto ask_what_is_available = [&] {
    return SDPA_CUPTI_WITH(cuptiProfilerGetCounterAvailability,
                           CUpti_Profiler_GetCounterAvailability_Params, .ctx = gpu.context(),
                           .counterAvailabilityImageSize = available.size(),
                           .pCounterAvailabilityImage = available.data())
        .counterAvailabilityImageSize;
  };
  available.resize(ask_what_is_available());  // without a buffer it gives the size
  ask_what_is_available();
  return {chip, available, user_metrics};
}

Counters count_call(const Gpu& gpu, const MetricPlan& plan, const Call& prepare, const Call& call) {
  std::vector<std::uint8_t> data;  // outlives the profiler, which points into it
  Profiler profiler = SDPA_CUPTI_WITH(cuptiRangeProfilerEnable, CUpti_RangeProfiler_Enable_Params,
                                      .ctx = gpu.context())
                          .pRangeProfilerObject;
  Owned<Profiler, disable> enabled(profiler);
  data = empty_data(profiler, plan);
  SDPA_RANGE(SetConfig, .configSize = plan.image().size(), .pConfig = plan.image().data(),
             .counterDataImageSize = data.size(), .pCounterDataImage = data.data(),
             .range = CUPTI_UserRange, .replayMode = CUPTI_UserReplay, .maxRangesPerPass = 1,
             .numNestingLevels = 1, .minNestingLevel = 1, .passIndex = 0, .targetNestingLevel = 1);

  bool done = false;
  for (std::size_t pass = 0; !done; ++pass) {
    if (pass > 2 * plan.passes() + 8) throw CuptiError("CUPTI's passes did not end");
    prepare();
    gpu.synchronize();
    done = run_pass(profiler, gpu, call);
  }
  if (SDPA_RANGE(DecodeData).numOfRangeDropped > 0) {
    throw CuptiError("CUPTI dropped the range that held the call");
  }
  profiler = enabled.release();
  SDPA_RANGE(Disable);
  return plan.evaluate(data);
}

}  // namespace sdpa::cuda
