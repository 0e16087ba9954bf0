#include "bench/run/coordinator/estimate.h"

#include <gtest/gtest.h>

namespace sdpa {
namespace {

TEST(Estimate, FollowsTheBestShareOfThePeakSeen) {
  Estimator estimator(Peaks{.flops_per_s = {{"bf16", 1e12}}, .bytes_per_s = 1e11});
  const Result small{.backend = "a", .useful_flops = 10'000'000'000};
  const Result large{.backend = "a", .useful_flops = 1'000'000'000'000};
  estimator.observe(small, 0.04);
  estimator.observe(small, 0.5);
  EXPECT_DOUBLE_EQ(estimator.call_s(large), 4);
}

}  // namespace
}  // namespace sdpa
