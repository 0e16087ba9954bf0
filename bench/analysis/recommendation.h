// Against what is run today: what to use, what that gains, and how to get it.
#pragma once

#include "bench/analysis/analysis.h"

namespace sdpa {

// The time of one step, or of one call.
struct Saving {
  double today_us = 0;
  double best_us = 0;  // each case on a backend that is clearly faster, or else as today

  double ratio() const { return today_us / best_us; }
  double saved_us() const { return today_us - best_us; }
};

// Of a sweep on one format of cache, or of all calls of a program.
struct Gain {
  std::string label;
  std::vector<std::size_t> backends;  // to use; the one with most cases first
  bool is_per_step = false;
  std::vector<Saving> savings;  // of those steps or cases that today's backend has a time for

  double mean_ratio() const;  // geometric
};

struct Recommendation {
  std::string headline;
  std::vector<Gain> gains;
  Words remarks;
  bool has_routes = false;     // whether `sdpa_bench.use` gets some of the gain
  bool has_quantised = false;  // cases, whose gains are within a format, and which have no routes
};

// None without a time of today's backend, for a paired gate, and for runs side by side.
std::optional<Recommendation> recommendation_of(const Analysis& analysis);

}  // namespace sdpa
