#include "bench/config/configs.h"

#include <gmock/gmock.h>

#include <set>

#include "bench/config/shard.h"
#include "bench/problem/axes.h"
#include "bench/problem/flops.h"

namespace sdpa {
namespace {

std::vector<PlannedCase> varied_cases() {
  auto cases = read_config_text("sweeps: [{random: {count: 100, seed: 1}}]", "test").cases;
  std::ranges::move(read_configs({.hard_cases = true}).cases, std::back_inserter(cases));
  return cases;
}

TEST(Cases, AreRepeatedByTheirFlags) {
  for (const PlannedCase& planned : varied_cases()) {
    const std::vector<std::string> flags = flags_of(planned.problem);
    Arguments arguments;
    for (std::size_t i = 0; i < flags.size(); i += 2) {
      arguments.settings.push_back({flags[i].substr(2), flags[i + 1], flags[i]});
    }
    const Plan plan = read_configs(arguments);
    ASSERT_EQ(plan.cases.size(), 1) << planned.id;
    ASSERT_EQ(plan.cases[0].id, planned.id);
  }
}

TEST(Cases, InTwoSweepsAreMeasuredOnce) {
  const Plan plan = read_config_text(
      "{defaults: {shape: [1, 1, 1, 1]}, sweeps: [{name: a, calls: 3}, {name: b}]}", "test");
  ASSERT_EQ(plan.cases.size(), 1);
  EXPECT_EQ(plan.cases[0].sweeps, (std::vector<Membership>{{"a", 3}, {"b"}}));
}

TEST(Shards, PartTheCasesByCost) {
  const Plan plan = read_config_text(
      "sweeps: [{heads: [8, 16, 24, 32], head_dim: [64, 128], seq: [1k, 2k, 4k, 8k]}]", "test");
  std::vector<std::string> ids;
  std::vector<double> flops;
  for (int index = 0; index < 3; ++index) {
    flops.push_back(0);
    for (const PlannedCase& planned : shard_of(plan.cases, {index, 3})) {
      ids.push_back(planned.id);
      flops.back() += rough_work(planned.problem).useful;
    }
  }
  std::vector<std::string> all;
  std::ranges::transform(plan.cases, std::back_inserter(all), &PlannedCase::id);
  EXPECT_THAT(ids, testing::UnorderedElementsAreArray(all));
  EXPECT_LT(std::ranges::max(flops), 1.1 * std::ranges::min(flops));
}

}  // namespace
}  // namespace sdpa
