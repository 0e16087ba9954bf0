#include "bench/run/coordinator/estimate.h"

#include <algorithm>

#include "bench/problem/flops.h"
#include "bench/results/efficiency.h"
#include "bench/verify/sample.h"

namespace sdpa {
namespace {

// Until a backend has shown its own.
constexpr double kUsualShare = 0.6;
// A shorter call is mostly overhead, and says little about a longer one.
constexpr double kTellingCallS = 2e-3;
// What a few of the host's cores reach in the verifier.
constexpr double kReferenceFlopsPerS = 1e10;
constexpr double kCheckedBytesPerS = 4e8;

// Two checks; a backward pass is also repeated, and with sparse gradients each check has two calls.
int checked_calls(const Case& c) {
  if (c.pass == Pass::forward) return 2;
  return has_sparse_gradients(c) ? 5 : 3;
}

}  // namespace

Estimator::Limit Estimator::limit_of(const Result& result) const {
  const auto peak = peaks_->flops_per_s.find(peak_name(*peaks_, result.problem));
  const double compute_s =
      peak == peaks_->flops_per_s.end() ? 0 : result.useful_flops / peak->second;
  const double memory_s = result.bytes / peaks_->bytes_per_s;
  return {{result.backend, result.problem.dtype, memory_s > compute_s,
           result.problem.pass != Pass::forward},
          std::max(compute_s, memory_s)};
}

double Estimator::call_s(const Result& result) const {
  if (!peaks_) return 0;
  const Limit limit = limit_of(result);
  const auto seen = shares_.find(limit.kind);
  return limit.seconds / (seen == shares_.end() ? kUsualShare : seen->second);
}

double Estimator::verifying_s(const Result& result) const {
  return 2 * reference_flops(result.problem) / kReferenceFlopsPerS +
         checked_calls(result.problem) * (call_s(result) + result.bytes / kCheckedBytesPerS);
}

// The best share counts, so that a slow feature or a noisy moment skips nothing that would fit.
void Estimator::observe(const Result& result, double call_s) {
  if (!peaks_ || call_s < kTellingCallS) return;
  const Limit limit = limit_of(result);
  if (limit.seconds < kTellingCallS / 4) return;
  double& share = shares_[limit.kind];
  share = std::max(share, std::min(limit.seconds / call_s, 1.0));
}

Result rough_result(const Case& c) {
  const Work work = rough_work(c);
  return {.problem = c, .useful_flops = work.useful, .bytes = work.bytes};
}

}  // namespace sdpa
