#include "bench/device/cuda/metrics.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "bench/device/cuda/cupti.h"

#define SDPA_HOST(name, ...) \
  SDPA_CUPTI_WITH(cuptiProfilerHost##name, CUpti_Profiler_Host_##name##_Params, __VA_ARGS__)

namespace sdpa::cuda {
namespace {

using Use = Metric::Use;

// The half-precision instructions, and those that end in 2, work on two values.
constexpr std::array<std::pair<const char*, int>, 12> kInstructionFlops{{{"fadd", 1},
                                                                         {"fmul", 1},
                                                                         {"ffma", 2},
                                                                         {"fadd2", 2},
                                                                         {"fmul2", 2},
                                                                         {"ffma2", 4},
                                                                         {"hadd", 2},
                                                                         {"hmul", 2},
                                                                         {"hfma", 4},
                                                                         {"dadd", 1},
                                                                         {"dmul", 1},
                                                                         {"dfma", 2}}};

constexpr std::array<std::pair<CUpti_MetricType, const char*>, 3> kUsualSuffixes{
    {{CUPTI_METRIC_TYPE_COUNTER, ".sum"},
     {CUPTI_METRIC_TYPE_RATIO, ".ratio"},
     {CUPTI_METRIC_TYPE_THROUGHPUT, ".avg.pct_of_peak_sustained_elapsed"}}};

// A chip lists totals by source type, and beside them their parts: by instruction (under another
// prefix), by sparsity and by destination. Some list only the parts by destination.
std::vector<Metric> tensor_metrics(const std::set<std::string>& lists) {
  const std::string prefix = "sm__ops_path_tensor_src_";
  std::vector<Metric> metrics;
  for (const std::string& name : lists) {
    if (!name.starts_with(prefix) || name.ends_with("_realtime") ||
        name.find("_sparsity_") != std::string::npos) {
      continue;
    }
    const std::string total = name.substr(0, name.find("_dst_"));
    if (name == total || !lists.contains(total)) {
      metrics.push_back({name + ".sum", Use::tensor, total.substr(prefix.size())});
    }
  }
  return metrics;
}

bool counts_flops(const Metric& metric) {
  return metric.use == Use::tensor || metric.use == Use::scalar;
}

void withhold_flops(Counters& counters, const std::string& why) {
  counters.unavailable = why;
  counters.tensor_flops = counters.scalar_flops = std::nullopt;
  counters.tensor_flops_by_type.clear();
}

void take(Counters& counters, const Metric& metric, double value) {
  const auto count = static_cast<std::uint64_t>(std::llround(value));
  switch (metric.use) {
    case Use::tensor:
      counters.tensor_flops = counters.tensor_flops.value_or(0) + count;
      if (count > 0) counters.tensor_flops_by_type[metric.type] += count;
      break;
    case Use::scalar:
      counters.scalar_flops = counters.scalar_flops.value_or(0) + count * metric.flops;
      break;
    case Use::dram:
      counters.dram_bytes = count;
      break;
    case Use::l2:
      counters.l2_bytes = count;
      break;
    case Use::tensor_pipe:
      counters.tensor_pipe = value / 100;
      break;
    case Use::occupancy:
      counters.occupancy = value / 100;
      break;
    case Use::user:
      counters.metrics[metric.name] = value;
      break;
  }
}

}  // namespace

std::vector<Metric> choose_metrics(const std::set<std::string>& lists) {
  std::vector<Metric> metrics = tensor_metrics(lists);
  const auto choose = [&](const std::string& base, const char* suffix, Use use, int flops = 1) {
    if (lists.contains(base)) metrics.push_back({base + suffix, use, "", flops});
  };
  for (const auto& [instruction, flops] : kInstructionFlops) {
    choose(fmt::format("smsp__sass_thread_inst_executed_op_{}_pred_on", instruction), ".sum",
           Use::scalar, flops);
  }
  choose("dram__bytes", ".sum", Use::dram);
  choose("lts__t_bytes", ".sum", Use::l2);
  // Of active cycles: a range's elapsed cycles include the host's time between launches.
  constexpr const char* kShare = ".avg.pct_of_peak_sustained_active";
  const std::string pipe = "sm__pipe_tensor_cycles_active";  // deprecated where there is a _v2
  choose(lists.contains(pipe + "_v2") ? pipe + "_v2" : pipe, kShare, Use::tensor_pipe);
  choose("sm__warps_active", kShare, Use::occupancy);
  return metrics;
}

Counters counters_from(std::span<const Metric> metrics, std::span<const double> values) {
  Counters counters;
  std::string lacking;
  for (std::size_t i = 0; i < metrics.size(); ++i) {
    if (std::isfinite(values[i]) && values[i] >= 0) {
      take(counters, metrics[i], values[i]);
    } else if (counts_flops(metrics[i])) {
      lacking = metrics[i].name;
    } else if (metrics[i].use == Use::user) {
      counters.refused_metrics[metrics[i].name] = "CUPTI gave no value";
    }
  }
  if (!lacking.empty()) {
    withhold_flops(counters, "CUPTI gave no value for " + lacking);
  } else if (!counters.tensor_flops || !counters.scalar_flops) {
    withhold_flops(counters, "CUPTI lists no FLOP counters for this chip");
  }
  return counters;
}

void MetricPlan::Release::operator()(CUpti_Profiler_Host_Object* host) const {
  CUpti_Profiler_Host_Deinitialize_Params params{
      CUpti_Profiler_Host_Deinitialize_Params_STRUCT_SIZE, nullptr, host};
  SDPA_CUPTI_FUNCTION(cuptiProfilerHostDeinitialize)(&params);
}

MetricPlan::Host MetricPlan::open_host(std::span<const std::uint8_t> available) const {
  return Host(SDPA_HOST(Initialize, .profilerType = CUPTI_PROFILER_TYPE_RANGE_PROFILER,
                        .pChipName = chip_.c_str(),
                        .pCounterAvailabilityImage = available.empty() ? nullptr : available.data())
                  .pHostObject);
}

MetricPlan::MetricPlan(std::string chip, std::span<const std::uint8_t> available,
                       const std::vector<std::string>& user_metrics)
    : chip_(std::move(chip)), host_(open_host(available)) {
  for (const Metric& metric : choose_metrics(listed(CUPTI_METRIC_TYPE_COUNTER))) {
    const std::string why = try_alone(metric);
    if (!why.empty() && counts_flops(metric)) no_flops_ = fmt::format("{}: {}", metric.name, why);
  }
  for (const std::string& name : user_metrics) {
    std::string why = why_unknown(name);
    if (why.empty()) why = try_alone({name});
    if (!why.empty()) refused_[name] = why;
  }

  // Metrics share a pass only if they were added together, so the schedule starts anew.
  host_ = open_host(available);
  std::vector<const char*> all = names();
  SDPA_HOST(ConfigAddMetrics, .pHostObject = host_.get(), .ppMetricNames = all.data(),
            .numMetrics = all.size());
  image_.resize(SDPA_HOST(GetConfigImageSize, .pHostObject = host_.get()).configImageSize);
  SDPA_HOST(GetConfigImage, .pHostObject = host_.get(), .configImageSize = image_.size(),
            .pConfigImage = image_.data());
  passes_ =
      SDPA_HOST(GetNumOfPasses, .configImageSize = image_.size(), .pConfigImage = image_.data())
          .numOfPasses;
}

std::set<std::string> MetricPlan::listed(CUpti_MetricType type) const {
  const auto list = SDPA_HOST(GetBaseMetrics, .pHostObject = host_.get(), .metricType = type);
  return {list.ppMetricNames, list.ppMetricNames + list.numMetrics};
}

std::string MetricPlan::why_unknown(const std::string& name) const {
  const std::string base = name.substr(0, name.find('.'));
  for (const auto& [type, usual_suffix] : kUsualSuffixes) {
    if (!listed(type).contains(base)) continue;
    // CUPTI 12 knows a metric only by a full name.
    const std::string usual = base + usual_suffix;
    const auto list = SDPA_HOST(GetSubMetrics, .pHostObject = host_.get(), .metricType = type,
                                .pMetricName = usual.c_str());
    const std::span suffixes(list.ppSubMetrics, list.numOfSubmetrics);
    if (std::ranges::find(suffixes, name.substr(base.size())) != suffixes.end()) return "";
    return "it needs one of its suffixes, as in " + usual;
  }
  return fmt::format("{} has no such metric; 'ncu --query-metrics' lists those it has", chip_);
}

std::string MetricPlan::try_alone(const Metric& metric) {
  const char* name = metric.name.c_str();
  try {
    SDPA_HOST(ConfigAddMetrics, .pHostObject = host_.get(), .ppMetricNames = &name,
              .numMetrics = 1);
  } catch (const CuptiError& error) {
    return error.what();
  }
  metrics_.push_back(metric);
  return "";
}

std::vector<const char*> MetricPlan::names() const {
  std::vector<const char*> names(metrics_.size());
  std::ranges::transform(metrics_, names.begin(),
                         [](const Metric& metric) { return metric.name.c_str(); });
  return names;
}

Counters MetricPlan::evaluate(std::span<const std::uint8_t> data) const {
  std::vector<const char*> all = names();
  std::vector<double> values(all.size(), NAN);
  SDPA_HOST(EvaluateToGpuValues, .pHostObject = host_.get(), .pCounterDataImage = data.data(),
            .counterDataImageSize = data.size(), .rangeIndex = 0, .ppMetricNames = all.data(),
            .numMetrics = all.size(), .pMetricValues = values.data());
  Counters counters = counters_from(metrics_, values);
  counters.refused_metrics.insert(refused_.begin(), refused_.end());
  if (!no_flops_.empty()) withhold_flops(counters, no_flops_);
  return counters;
}

}  // namespace sdpa::cuda
