#include "bench/analysis/shortfalls.h"

#include <fmt/core.h>

#include <algorithm>
#include <functional>

#include "bench/results/efficiency.h"
#include "bench/results/pairing.h"

namespace sdpa {

bool was_run(const Result& result) {
  return result.status == Status::ok || is_fault(result.status);
}

bool is_failure(const Run& run, const Result& result) {
  if (is_twin(run, result.backend)) return false;
  return is_fault(result.status) ? !result.expected : !why_time_is_false(result, run).empty();
}

std::vector<std::string> unverified_backends(const Run& run) {
  std::vector<std::string> reasons;
  for (const BackendInfo& backend : run.backends) {
    if (!backend.required) continue;
    std::vector<std::reference_wrapper<const Result>> own;
    for (const Result& result : run.results) {
      if (result.backend == backend.name) own.emplace_back(result);
    }
    // In a merge, it may have been unavailable to one shard alone.
    const auto absence = std::ranges::find_if(own, [&](const Result& result) {
      return result.status == Status::unsupported && result.reason == backend.unavailable;
    });
    // A part of the cases may by chance be those that it refuses.
    const bool ran = std::ranges::any_of(own, was_run);
    if (own.empty() || (absence == own.end() && (ran || !has_every_case(run)))) continue;
    const std::string& why = (absence == own.end() ? own.front() : *absence).get().reason;
    reasons.push_back(fmt::format("{} verified nothing{} ({})", backend.name,
                                  ran ? " in a shard" : "", why.substr(0, why.find('\n'))));
  }
  return reasons;
}

std::vector<std::string> shortfalls_of(const Run& run) {
  std::vector<std::string> reasons = unverified_backends(run);
  if (reasons.empty() && has_every_case(run) && std::ranges::none_of(run.results, was_run)) {
    reasons.emplace_back("nothing could be run");
  }
  for (const Shard& shard : run.missing_shards) {
    reasons.push_back(fmt::format("shard {}/{} is missing", shard.index, shard.count));
  }
  if (!run.complete) reasons.emplace_back("the run was interrupted");
  for (const Coverage& coverage : run.coverage) {
    if (!coverage.thin.empty()) reasons.push_back(coverage.backend + " covered too little");
  }
  return reasons;
}

bool has_every_case(const Run& run) {
  return run.complete && run.missing_shards.empty() && !is_lone_shard(run);
}

bool is_lone_shard(const Run& run) { return run.shard && run.shard->count > 1; }

}  // namespace sdpa
