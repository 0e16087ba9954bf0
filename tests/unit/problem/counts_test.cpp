// The counts and the top-k choices, against every pair of small random cases.
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "bench/base/errors.h"
#include "bench/config/random_case.h"
#include "bench/problem/alibi.h"
#include "bench/problem/axes.h"
#include "bench/problem/flops.h"
#include "bench/problem/inputs.h"
#include "bench/problem/mask.h"
#include "bench/problem/simplified.h"
#include "bench/problem/topk.h"
#include "bench/problem/visible.h"

namespace sdpa {
namespace {

constexpr std::uint64_t kSeed = 7;

std::vector<Case> small_cases(int count) {
  std::vector<Case> cases;
  for (int index = 0; std::ssize(cases) < count; ++index) {
    Case c = random_case(kSeed, index, true);
    c.head_dim = c.head_dim_v = 1;
    c.heads = 2 * c.kv_heads;
    if (c.mask != MaskKind::none && index % 2 == 0) {
      c.mask_shape = {index % 3 == 0 ? c.batch : 1, index % 4 == 0 ? c.heads : 1,
                      index % 5 == 0 ? 1 : c.seq_q, index % 7 == 0 ? 1 : c.seq_kv};
    }
    if (c.topk > 0 && index % 3 == 1)
      c.mask = index % 4 == 1 ? MaskKind::padding : MaskKind::document;
    try {
      complete(c);
      cases.push_back(c);
    } catch (const InputError&) {
      continue;
    }
  }
  return cases;
}

std::int64_t diagonal(const Case& c, std::int64_t b, std::int64_t row) {
  const auto [seq_q, seq_kv] = lengths_of(c, b);
  return row + (c.causal == Causal::top_left ? 0 : seq_kv - seq_q);
}

// As docs/config.md words it.
bool rules_let_through(const Case& c, std::int64_t b, std::int64_t row, std::int64_t key) {
  const std::int64_t d = diagonal(c, b, row);
  if (key < c.prefix) return true;
  return (c.causal == Causal::none || key <= d) && (c.window == 0 || key > d - c.window) &&
         (!c.window_left || key >= d - *c.window_left) &&
         (!c.window_right || key <= d + *c.window_right) &&
         (c.attention_chunk == 0 || (d >= 0 && key / c.attention_chunk == d / c.attention_chunk));
}

template <class Visit>
void for_each_query(const Case& c, Visit visit) {
  for (std::int64_t b = 0; b < c.batch; ++b) {
    for (std::int64_t row = 0; row < lengths_of(c, b).seq_q; ++row) visit(b, row);
  }
}

std::vector<std::int64_t> let_through(const Case& c, std::int64_t b, std::int64_t row) {
  std::vector<std::int64_t> keys;
  for (std::int64_t key = 0; key < lengths_of(c, b).seq_kv; ++key) {
    if (rules_let_through(c, b, row, key)) keys.push_back(key);
  }
  return keys;
}

TEST(Counts, AreThoseOfEveryPair) {
  for (const Case& c : small_cases(400)) {
    const Tensors inputs = make_inputs(c, kSeed);
    std::int64_t pairs = 0;
    std::vector<char> is_used(c.batch * c.kv_heads * c.seq_kv);
    for_each_query(c, [&](std::int64_t b, std::int64_t row) {
      const auto keys =
          c.topk > 0 ? listed_keys(inputs.at(Role::indices), b, row) : let_through(c, b, row);
      std::vector<double> terms(c.seq_kv);
      for (std::int64_t h = 0; h < c.heads; ++h) {
        if (c.mask != MaskKind::none) load_terms(inputs.at(Role::mask), b, h, row, 0, terms);
        for (const std::int64_t key : keys) {
          if (std::isinf(terms[key])) continue;
          ++pairs;
          is_used[(b * c.kv_heads + h / 2) * c.seq_kv + key] = 1;
        }
      }
    });
    const Visible counted = count_visible(c, kSeed, nullptr);
    ASSERT_EQ(static_cast<std::int64_t>(counted.pairs), pairs) << id_of(c);
    ASSERT_EQ(static_cast<std::int64_t>(counted.keys), std::ranges::count(is_used, 1)) << id_of(c);
    ASSERT_GE(rough_work(c).useful_pairs, pairs) << id_of(c);
  }
}

TEST(Counts, OfASparseDecodeStepHaveTheChosenKeysAndTheirIndices) {
  Case c{.heads = 8, .kv_heads = 2, .seq_q = 1, .seq_kv = 1 << 17, .head_dim = 64, .topk = 2048};
  complete(c);
  EXPECT_EQ(count_work(c, 0).bytes, 2 * 8 * 64 * 2 + 2 * 2 * 2048 * 64 * 2 + 2048 * 4);
}

TEST(TopK, TakesAsManyBlocksAsFitWithThoseOfTheDiagonalAndThePrefix) {
  for (const Case& c : small_cases(400)) {
    if (c.topk == 0) continue;
    const Tensors inputs = make_inputs(c, kSeed);
    for_each_query(c, [&](std::int64_t b, std::int64_t row) {
      std::vector<std::int64_t> listed = listed_keys(inputs.at(Role::indices), b, row);
      std::set<std::int64_t> taken;
      for (std::size_t i = 0; i < listed.size(); ++i) {
        const bool starts_a_block = taken.insert(listed[i] / c.topk_block).second;
        ASSERT_TRUE(starts_a_block || (listed[i - 1] < listed[i] &&
                                       listed[i - 1] / c.topk_block == listed[i] / c.topk_block));
      }
      std::set<std::int64_t> offered;
      std::vector<std::int64_t> wanted;
      for (const std::int64_t key : let_through(c, b, row)) {
        offered.insert(key / c.topk_block);
        if (taken.contains(key / c.topk_block) || key < c.prefix || key == diagonal(c, b, row))
          wanted.push_back(key);
      }
      std::ranges::sort(listed);
      ASSERT_EQ(listed, wanted) << id_of(c) << " row " << row;
      ASSERT_EQ(std::ssize(taken), std::min(std::ssize(offered), c.topk / c.topk_block));
      ASSERT_EQ(RowChoice(c, kSeed, b, row).block_count(), std::ssize(taken));
    });
  }
}

TEST(TopK, GivesEveryOtherBlockTheSameChanceInEachPlace) {
  Case c{.batch = 6000,
         .heads = 1,
         .seq_q = 1,
         .seq_kv = 40,
         .head_dim = 1,
         .window_left = 25,
         .topk = 12,
         .topk_block = 4};
  complete(c);
  const Tensors inputs = make_inputs(c, kSeed);
  std::vector<double> first(10);
  for (std::int64_t b = 0; b < c.batch; ++b)
    first[listed_keys(inputs.at(Role::indices), b, 0).front() / 4] += 1.0 / c.batch;
  const double other = 2.0 / 3 / 6;
  EXPECT_THAT(first, testing::Pointwise(testing::DoubleNear(0.02),
                                        std::vector<double>{0, 0, 0, other, other, other, other,
                                                            other, other, 1.0 / 3}));
}

TEST(TopK, DrawsAsEvenlyWhereAMaskDividesTheBlocks) {
  Case c{.batch = 6000,
         .heads = 1,
         .seq_q = 1,
         .seq_kv = 40,
         .head_dim = 1,
         .topk = 10,
         .topk_block = 2,
         .mask = MaskKind::padding};
  complete(c);
  const Tensors inputs = make_inputs(c, kSeed);
  std::vector<double> first(20);
  std::vector<double> taken(20);
  for (std::int64_t b = 0; b < c.batch; ++b) {
    const std::vector<std::int64_t> keys = listed_keys(inputs.at(Role::indices), b, 0);
    first[keys.front() / 2] += 1.0 / c.batch;
    for (const std::int64_t key : keys) taken[key / 2] += 0.5 / c.batch;
  }
  for (int block = 0; block < 19; ++block) {
    EXPECT_NEAR(first[block], 0.8 / 19, 0.01) << block;
    EXPECT_NEAR(taken[block], 4.0 / 19, 0.02) << block;
  }
}

TEST(Simplified, KeepsEveryPairAndEveryDiagonalThatMatters) {
  for (const Case& c : small_cases(600)) {
    const Case plain = simplified(c);
    ASSERT_TRUE(plain.causal == Causal::none || (!plain.window_left && !plain.window_right));
    for_each_query(c, [&](std::int64_t b, std::int64_t row) {
      ASSERT_EQ(let_through(plain, b, row), let_through(c, b, row)) << id_of(c);
      ASSERT_TRUE(!c.alibi || diagonal(plain, b, row) == diagonal(c, b, row)) << id_of(c);
    });
  }
}

TEST(Simplified, DropsRulesWithoutEffect) {
  Case plain{.heads = 1, .seq_q = 8, .seq_kv = 8, .head_dim = 1};
  complete(plain);
  Case c = plain;
  c.window_left = c.window_right = 7;
  c.attention_chunk = c.topk = 8;
  c.prefix = 3;
  EXPECT_EQ(id_of(simplified(c)), id_of(plain));
}

// The paper's code gives these for 8 heads, and for 12 adds every other one of those for 16.
TEST(Alibi, HasThePapersSlopes) {
  EXPECT_EQ(usual_slope(8, 0), 0.5);
  EXPECT_EQ(usual_slope(8, 7), 1.0 / 256);
  EXPECT_EQ(usual_slope(12, 7), 1.0 / 256);
  EXPECT_EQ(usual_slope(12, 8), usual_slope(16, 0));
  EXPECT_EQ(usual_slope(12, 11), usual_slope(16, 6));
}

}  // namespace
}  // namespace sdpa
