#include "bench/run/coordinator/resume.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "bench/base/errors.h"
#include "bench/results/conditions.h"
#include "bench/results/format.h"

namespace sdpa {

void refuse_to_resume(const std::string& change) {
  throw InputError(
      fmt::format("cannot resume: {}; choose another --out, or start again with --force", change));
}

void require_resumable(const Run& journalled, const Run& now) {
  const auto require_same = [](bool same, const std::string& what) {
    if (!same) refuse_to_resume(what + " changed");
  };
  // Another GPU of the same kind serves, as when a job is queued again.
  const auto require_fact = [&](const char* key, const char* what) {
    const auto fact = [&](const Run& run) {
      return run.environment.contains(key) ? run.environment.at(key) : "none";
    };
    require_same(fact(journalled) == fact(now),
                 fmt::format("{}{} ({}, now {})", what, key, fact(journalled), fact(now)));
  };
  for (const char* key : {"device", "processor", "driver"}) require_fact(key, "the ");
  for (const char* key : {"commit", "build"}) require_fact(key, "the program's ");
  for (const char* key : steering_variables()) require_fact(key, "the variable ");
  const auto shard = [](const Run& run) {
    return std::pair(run.shard.value_or(Shard()).index, run.shard.value_or(Shard()).count);
  };
  require_same(shard(journalled) == shard(now), "--shard");
  require_same(!journalled.threshold || now.threshold, "--threshold");
  require_same(journalled.plan == now.plan, "the config or the flags");
  require_same(Json(journalled.measure) == Json(now.measure), "the threads or the conditions");
  require_same(journalled.backends.size() == now.backends.size(),
               "the backends that are available");
  for (std::size_t i = 0; i < now.backends.size(); ++i) {
    const BackendInfo& before = journalled.backends[i];
    const BackendInfo& after = now.backends[i];
    require_same(before.name == after.name && before.hash == after.hash &&
                     before.notes == after.notes &&
                     before.unavailable.empty() == after.unavailable.empty(),
                 "the backend " + after.name);
  }
}

}  // namespace sdpa
