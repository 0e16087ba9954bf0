#include "bench/config/planner.h"

#include <gmock/gmock.h>

#include "bench/base/errors.h"

namespace sdpa {
namespace {

Plan plan_on(const char* device, Arguments arguments) {
  arguments.settings.push_back({"shape", "1,2,8,8", "--shape"});
  return make_plan(arguments, [=](const std::string&) { return device; });
}

// A star marks those that the run requires.
std::string backends_of(const Plan& plan) {
  std::string text;
  for (const BackendInfo& backend : plan.header.backends)
    text += backend.name + (backend.required ? "* " : " ");
  return text;
}

TEST(Planner, DefaultBackendsFollowTheDeviceAndOnlyNamedOnesAreRequired) {
  EXPECT_EQ(backends_of(plan_on("cpu", {})), "math flash onednn torch.auto ");
  EXPECT_EQ(backends_of(plan_on("cuda:0", {.backends = {.options = {"cudnn.a=b"}}})),
            "math flash efficient cudnn* torch.auto ");
  EXPECT_EQ(backends_of(plan_on("cpu", {.backends = {.names = {"flash,jax"}}})), "flash* jax* ");
}

TEST(Planner, AGateHasSeveralSessionsAndNeedsAPair) {
  const Plan plan =
      plan_on("cpu", {.backends = {.names = {"flash@base=math,flash"}}, .threshold = 0.05});
  EXPECT_EQ(plan.header.measure.sessions, 4);
  EXPECT_EQ(backends_of(plan), "flash@base flash* ");
  EXPECT_THROW(plan_on("cpu", {.backends = {.names = {"flash"}}, .threshold = 0.05}), InputError);
}

TEST(Planner, ShardsShareADigestThatFollowsTheCases) {
  const Arguments::Setting dtypes{"dtype", "fp16,fp32", "--dtype"};
  const Plan first = plan_on("cpu", {.settings = {dtypes}, .shard = "0/2"});
  const Plan second = plan_on("cpu", {.settings = {dtypes}, .shard = "1/2"});
  EXPECT_NE(first.cases.at(0).id, second.cases.at(0).id);
  EXPECT_EQ(first.header.plan, second.header.plan);
  EXPECT_NE(first.header.plan, plan_on("cpu", {}).header.plan);
}

TEST(Planner, ABadConfigIsRefusedBeforeADeviceIsSought) {
  testing::MockFunction<std::string(const std::string&)> choose_device;
  EXPECT_CALL(choose_device, Call).Times(0);
  EXPECT_THROW(
      make_plan({.settings = {{"heads", "two", "--heads"}}}, choose_device.AsStdFunction()),
      InputError);
}

}  // namespace
}  // namespace sdpa
