#include "bench/results/statistics.h"

#include <gmock/gmock.h>

#include <numeric>
#include <vector>

#include "bench/tensor/random.h"

namespace sdpa {
namespace {

using testing::ElementsAre;

std::vector<double> one_to(int count) {
  std::vector<double> values(count);
  std::iota(values.rbegin(), values.rend(), 1);
  return values;
}

TEST(Statistics, IntervalsAreThoseOfTheSignTest) {
  EXPECT_EQ(median(one_to(4)), 2.5);
  EXPECT_THAT(median_interval(one_to(3)), ElementsAre(1, 3));
  EXPECT_THAT(median_interval(one_to(9)), ElementsAre(2, 8));
  EXPECT_THAT(median_interval(one_to(20)), ElementsAre(6, 15));
  EXPECT_THAT(median_interval(one_to(100)), ElementsAre(40, 61));
}

TEST(Statistics, TheIntervalCoversTheMedianOfSkewedRounds) {
  Draws draws({});
  int covered = 0;
  for (int trial = 0; trial < 1000; ++trial) {
    std::vector<double> rounds(draws.between(6, 30));
    for (double& round : rounds) round = 1 / (1 - draws.uniform());
    const auto [low, high] = median_interval(rounds);
    covered += low <= 2 && 2 <= high;
  }
  EXPECT_GE(covered, 950);
}

TEST(Statistics, RoundsStopAtPrecisionBudgetOrCount) {
  const Measure measure{.budget_s = 10, .min_rounds = 6, .max_rounds = 12};
  EXPECT_FALSE(should_stop(std::vector(5, 1.0), 1, measure));
  EXPECT_TRUE(should_stop(std::vector(6, 1.0), 1, measure));
  EXPECT_FALSE(should_stop(one_to(11), 1, measure));
  EXPECT_TRUE(should_stop(one_to(12), 1, measure));
  EXPECT_TRUE(should_stop(one_to(3), 9, measure));
  EXPECT_FALSE(should_stop(one_to(2), 99, measure));
}

}  // namespace
}  // namespace sdpa
