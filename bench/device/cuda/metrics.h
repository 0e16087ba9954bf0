// Which hardware metrics to collect on a chip, and what their values mean. Needs no GPU.
#pragma once

#include <cupti_profiler_host.h>

#include <cstdint>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "bench/results/result.h"

namespace sdpa::cuda {

struct Metric {
  enum class Use : std::uint8_t { tensor, scalar, dram, l2, tensor_pipe, occupancy, user };

  std::string name;  // in full, as CUPTI takes it
  Use use = Use::user;
  std::string type;  // of a tensor metric's operands
  int flops = 1;     // for one count of a scalar metric
};

// The metrics behind Counters, of those that a chip `lists`. No operation is counted by two.
std::vector<Metric> choose_metrics(const std::set<std::string>& lists);

// `values` are in the order of `metrics`. One that is negative or no number leaves its field empty.
Counters counters_from(std::span<const Metric> metrics, std::span<const double> values);

// The chosen metrics and the user's, scheduled into passes.
class MetricPlan {
 public:
  // `available` is CUPTI's image of the counters that a context may use, or empty for all.
  // Throws CuptiError.
  MetricPlan(std::string chip, std::span<const std::uint8_t> available,
             const std::vector<std::string>& user_metrics);

  const std::vector<Metric>& metrics() const { return metrics_; }
  std::vector<const char*> names() const;
  const std::vector<std::uint8_t>& image() const { return image_; }
  std::size_t passes() const { return passes_; }

  // Reads the first range of the profiler's data.
  Counters evaluate(std::span<const std::uint8_t> data) const;

 private:
  struct Release {
    void operator()(CUpti_Profiler_Host_Object* host) const;
  };

  using Host = std::unique_ptr<CUpti_Profiler_Host_Object, Release>;

  Host open_host(std::span<const std::uint8_t> available) const;
  std::set<std::string> listed(CUpti_MetricType type) const;
  std::string why_unknown(const std::string& name) const;
  // Keeps the metric if CUPTI can schedule it; else returns why not.
  std::string try_alone(const Metric& metric);

  std::string chip_;
  Host host_;
  std::vector<Metric> metrics_;
  Facts refused_;
  std::string no_flops_;  // why the FLOPs would be incomplete
  std::vector<std::uint8_t> image_;
  std::size_t passes_ = 0;
};

}  // namespace sdpa::cuda
