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

std::string swept(const Words& names, const Words& options) {
  return backends_of(plan_on("cpu", {.backends = {.names = names, .options = options}}));
}

Words values_of(const std::string& option) {
  Words values;
  const Plan plan =
      plan_on("cpu", {.backends = {.names = {"math"}, .options = {"math.k=" + option}}});
  for (const BackendInfo& backend : plan.header.backends) values.push_back(backend.options.at("k"));
  return values;
}

TEST(Planner, ListsOfValuesGiveTheirProduct) {
  EXPECT_EQ(swept({"math,flash"}, {"math.tile=16,32", "math.fast=True,false", "flash.tile=[8]"}),
            "math-fast-true-tile-16* math-fast-true-tile-32* math-fast-false-tile-16* "
            "math-fast-false-tile-32* flash* ");
  const std::string json = R"({"name": "m", "use": "math", "options": {"tile": [16, 32]}})";
  EXPECT_EQ(swept({json}, {}), "m-tile-16* m-tile-32* ");
  EXPECT_EQ(swept({json}, {"m.tile=64"}), "m* ");
}

TEST(Planner, AValueCanHoldAComma) {
  EXPECT_EQ(values_of("16, 32"), (Words{"16", "32"}));
  EXPECT_EQ(values_of(R"(["64,32", "[x]"])"), (Words{"64,32", "[x]"}));
  EXPECT_EQ(values_of("(64,32),(8,8)"), (Words{"(64,32)", "(8,8)"}));
  EXPECT_EQ(values_of(R"({"a":1,"b":2})"), Words{R"({"a":1,"b":2})"});
  EXPECT_EQ(values_of(""), Words{""});
}

TEST(Planner, SweptNamesAreDistinctAndHoldNoFolder) {
  EXPECT_EQ(swept({"math"}, {"math.k=(64,32),-0.5"}), "math-k-64-32* math-k--0.5* ");
  EXPECT_EQ(swept({"math"}, {"math.k=/home/a/t.bin,/home/b/t.bin"}),
            "math-k-t.bin-no1* math-k-t.bin-no2* ");
  EXPECT_THROW(swept({"math,math-k-1=flash"}, {"math.k=1,2"}), InputError);
}

TEST(Planner, BadListsAreRefused) {
  for (const char* list : {"1,1", "1,,2", "1,", "[]", "[[1]]", "[1"})
    EXPECT_THROW(values_of(list), InputError) << list;
  EXPECT_NO_THROW(swept({"math"}, {"math.a=1,2,3,4,5,6,7,8", "math.b=1,2,3,4,5,6,7,8"}));
  EXPECT_THAT([] { swept({"math"}, {"math.a=1,2,3,4,5,6,7,8", "math.b=1,2,3,4,5,6,7,8,9"}); },
              testing::ThrowsMessage<InputError>(testing::HasSubstr("limit of 64")));
}

TEST(Planner, EveryVariantHasItsTwin) {
  const Words pair{"m@base=math,m=flash"};
  const auto gate = [&](const Words& options) {
    return plan_on("cpu", {.backends = {.names = pair, .options = options}, .threshold = 0.05});
  };
  const Plan plan = gate({"m.k=1,2"});
  EXPECT_EQ(backends_of(plan), "m-k-1@base m-k-2@base m-k-1* m-k-2* ");
  EXPECT_EQ(plan.header.backends[1].options, Facts());
  EXPECT_EQ(gate({"m.k=1,2", "m@base.k=1,2"}).header.backends[1].options, (Facts{{"k", "2"}}));
  EXPECT_THROW(gate({"m@base.k=1,2"}), InputError);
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
