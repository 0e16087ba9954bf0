#include "bench/verify/judge.h"

#include <gmock/gmock.h>

#include <cmath>

namespace sdpa {
namespace {

// Rows of (3, 4), each with the limit 1 and an honest error of 0.01. `errors` go to their first
// column.
Judgement judge_errors(const std::vector<double>& errors) {
  const std::int64_t rows = std::ssize(errors);
  Tensor got(contiguous(DType::fp32, {1, 1, rows, 2}));
  ReferenceRows wanted;
  for (std::int64_t row = 0; row < rows; ++row) {
    wanted.append({{{0, 0, row}}, {3, 4}, {1}, {0.01}});
    const std::array values{3 + errors[row], 4.0};
    store(DType::fp32, values.data(), 2, got.row(0, 0, row));
  }
  return judge(Role::out, got, wanted);
}

TEST(Judge, SummarisesErrorsAndPutsTheWorstRowFirst) {
  const Judgement judgement = judge_errors({0, 1.5, 0, 2});
  EXPECT_THAT(judgement.failed, testing::ElementsAre(3, 1));
  EXPECT_DOUBLE_EQ(judgement.summary.relative, 2.5 / 10);
  EXPECT_DOUBLE_EQ(judgement.summary.worst_row, 2.0 / 5);
  EXPECT_DOUBLE_EQ(judgement.summary.max_abs, 2);
  EXPECT_DOUBLE_EQ(judgement.summary.of_limit, 2);
}

TEST(Judge, ANanFails) {
  EXPECT_THAT(judge_errors({0, std::nan("")}).failed, testing::ElementsAre(1));
}

TEST(Judge, RowsWithinTheirLimitsFailTogetherWhereAllAreFarFromHonest) {
  EXPECT_THAT(judge_errors(std::vector(16, 0x1p-7)).failed, testing::IsEmpty());
  const Judgement judgement = judge_errors(std::vector(16, 0.125));
  EXPECT_EQ(judgement.failed.size(), 16);
  EXPECT_NEAR(judgement.excess.value().found, 12.5, 1e-9);
}

TEST(Judge, ANanMustStayOneAndOnlyATrueOverflowMayBeInfinite) {
  const double nan = std::nan("");
  EXPECT_EQ(distance(Role::out, DType::fp16, nan, nan), 0);
  EXPECT_EQ(distance(Role::out, DType::fp16, 0, nan), HUGE_VAL);
  EXPECT_EQ(distance(Role::lse, DType::fp32, 0, nan), 0);
  EXPECT_EQ(distance(Role::out, DType::fp16, HUGE_VAL, 70000), 0);
  EXPECT_EQ(distance(Role::out, DType::fp16, -HUGE_VAL, 70000), HUGE_VAL);
  EXPECT_EQ(distance(Role::out, DType::bf16, HUGE_VAL, 70000), HUGE_VAL);
}

}  // namespace
}  // namespace sdpa
