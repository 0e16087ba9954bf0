// Made-up runs on a GPU, with times whose meaning is known.
#pragma once

#include <algorithm>

#include "bench/problem/axes.h"
#include "bench/results/conditions.h"
#include "bench/results/statistics.h"

namespace sdpa::made_up {

// `rest` gives any axis but the sizes.
inline Case case_of(std::int64_t seq, Case rest = {}) {
  rest.heads = 8;
  rest.seq_q = rest.seq_kv = seq;
  rest.head_dim = 64;
  complete(rest);
  return rest;
}

inline Timing timing(const std::vector<double>& rounds_us) {
  return {.timer = "cupti",
          .median_us = median(rounds_us),
          .ci_us = median_interval(rounds_us),
          .rounds_us = rounds_us};
}

// Six equal rounds in each session, so that the only noise is what the analysis assumes.
inline Timing steady(double us, int sessions = 1) {
  Timing time = timing(std::vector(6 * sessions, us));
  for (int round = 0; round < 6 * sessions; ++round) time.sessions.push_back(round / 6);
  return time;
}

inline Result untimed(const std::string& backend, Status status, const Case& c = case_of(1024)) {
  return {.id = id_of(c),
          .sweeps = {{"main"}},
          .backend = backend,
          .problem = c,
          .status = status,
          .dense_flops = 1'000'000'000,
          .useful_flops = 1'000'000'000,
          .bytes = 1'000'000};
}

inline Result timed(const std::string& backend, const Timing& time, const Case& c = case_of(1024)) {
  Result result = untimed(backend, Status::ok, c);
  result.time = time;
  return result;
}

inline Result timed(const std::string& backend, double us, const Case& c = case_of(1024)) {
  return timed(backend, steady(us), c);
}

inline Run gpu_run(const std::vector<Result>& results) {
  Run run{.environment = {{"device", "Made-up GPU"}, {"device_id", "cuda:0"}}, .results = results};
  for (const Result& result : results) {
    if (!find_backend(run, result.backend))
      run.backends.push_back({result.backend, result.backend});
  }
  return run;
}

// At these, the work of a made-up result takes 10 µs.
inline Peaks peaks() { return {.flops_per_s = {{"bf16", 1e14}}, .bytes_per_s = 1e12}; }

}  // namespace sdpa::made_up
