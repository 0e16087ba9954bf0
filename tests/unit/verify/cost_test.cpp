// What verifying a long case costs, counted in the query-key pairs of its reference.
#include <gmock/gmock.h>

#include <algorithm>

#include "bench/problem/band.h"
#include "bench/problem/layout.h"
#include "bench/run/coordinator/estimate.h"
#include "bench/verify/sample.h"
#include "bench/verify/verifier.h"

namespace sdpa {
namespace {

constexpr std::int64_t k128k = 131072;

Case llama_8b(std::int64_t seq, Pass pass) {
  Case c{.heads = 32, .kv_heads = 8, .seq_q = seq, .seq_kv = seq, .head_dim = 128};
  c.causal = Causal::top_left;
  c.pass = pass;
  complete(c);
  return c;
}

std::int64_t pairs_in(const Case& c, bool planted) {
  std::int64_t pairs = 0;
  for (const Group& group : choose_sample(c, 0, planted)) {
    for (const RowIndex& index : group.rows) pairs += keys_of(c, index.b, index.row).size();
  }
  return pairs;
}

TEST(Sample, ALongBackwardPassHasThePairsOfItsForwardPass) {
  for (const std::int64_t seq : {std::int64_t{1024}, std::int64_t{8192}, k128k}) {
    for (const bool planted : {false, true}) {
      const std::int64_t pairs = pairs_in(llama_8b(seq, Pass::backward), planted);
      EXPECT_EQ(pairs, pairs_in(llama_8b(seq, Pass::forward), planted)) << seq;
      EXPECT_LT(pairs, 3'000'000) << seq;  // one whole group at 128k has 34,000,000,000
    }
  }
}

TEST(Sample, SparseGradientsHaveTheFirstAndLastRowAndEveryHeadOfTheirGroups) {
  const auto groups = choose_sample(llama_8b(k128k, Pass::train), 0, false);
  ASSERT_EQ(groups.size(), 2);
  EXPECT_EQ(groups.back().kv_head, 7);
  for (const Group& group : groups) {
    EXPECT_TRUE(group.gradients);
    EXPECT_EQ(group.rows.front().row, 0);
    EXPECT_EQ(group.rows.back().row, k128k - 1);
    for (std::int64_t h = 4 * group.kv_head; h < 4 * group.kv_head + 4; ++h) {
      EXPECT_GT(std::ranges::count(group.rows, h, &RowIndex::h), 0) << h;
    }
  }
}

TEST(Sample, AShortBackwardPassHasAWholeGroup) {
  const Case c = llama_8b(512, Pass::backward);
  EXPECT_FALSE(has_sparse_gradients(c));
  const Group last = choose_sample(c, 0, false).back();
  EXPECT_TRUE(last.gradients);
  EXPECT_EQ(last.rows.size(), 4 * 512);
}

TEST(Estimate, VerifyingABackwardPassCostsAFewForwardOnesAtAnyLength) {
  const Estimator estimator(std::nullopt);
  for (std::int64_t seq = 128; seq <= k128k; seq *= 2) {
    const double forward_s = estimator.verifying_s(rough_result(llama_8b(seq, Pass::forward)));
    const double backward_s = estimator.verifying_s(rough_result(llama_8b(seq, Pass::backward)));
    EXPECT_GT(backward_s, 2 * forward_s) << seq;
    EXPECT_LT(backward_s, 8 * forward_s) << seq;
  }
}

// The figures of docs/method.md; they need 8 GB. A CPU takes hours over the calls of this case, but
// with all inputs zero so are all outputs, and the verifier's work is the same.
void verify_zeros(Pass pass) {
  const Case c = llama_8b(k128k, pass);
  const auto zeros = [&](bool outputs) {
    Tensors tensors;
    for (const auto& [role, shape] : shapes_of(c)) {
      if (is_output(role) != outputs || role == Role::lse) continue;
      std::ranges::fill(tensors.emplace(role, shape).first->second.bytes(), std::byte{0});
    }
    return tensors;
  };
  Result result;
  Verifier(c, [&](const Tensors&, std::uint64_t) { return zeros(true); },
           {.screening = Screening::sample_only})
      .check(zeros(false), result);
  EXPECT_GT(result.error.value_or(ErrorSummary()).rows, 0);
}

TEST(Llama128k, DISABLED_Forward) { verify_zeros(Pass::forward); }
TEST(Llama128k, DISABLED_Backward) { verify_zeros(Pass::backward); }

}  // namespace
}  // namespace sdpa
