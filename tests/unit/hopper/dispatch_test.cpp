#include "kernels/cuda/flash/dispatch.h"

#include <gmock/gmock.h>

#include <map>
#include <queue>
#include <random>

#include "kernels/cuda/flash/forward_params.h"
#include "kernels/cuda/flash/variants.h"

namespace sdpa::kernels::cuda::hopper {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr DeviceProperties kH100{90, 132, 227 << 10, 228 << 10, 50 << 20};

Tensor tensor_of(std::int64_t batch, std::int64_t heads, std::int64_t rows, std::int64_t dim,
                 DType dtype = DType::bf16) {
  return {nullptr, dtype, {batch, heads, rows, dim}, {heads * rows * dim, rows * dim, dim, 1}};
}

Problem problem_of(int batch, int heads, int seq_q, int seq_kv, int dim,
                   int causal = SDPA_CAUSAL_NONE) {
  Problem p{batch, heads, heads, seq_q, seq_kv, dim, dim};
  p.causal = causal;
  p.scale = 0.125F;
  p.q = p.out = p.grad_q = p.grad_out = tensor_of(batch, heads, seq_q, dim);
  p.k = p.v = p.grad_k = p.grad_v = tensor_of(batch, heads, seq_kv, dim);
  return p;
}

std::string forward_of(const Problem& p, const Options& options = {}) {
  const auto choice = choose_forward(p, kH100, options);
  return choice ? name_of(kForwardShapes[choice->variant]) : "mma";
}

// In the order in which they start; a cluster's come together.
std::vector<RowTile> tiles_of(const Problem& p, const ForwardChoice& choice) {
  ForwardParams params{.problem = p,
                       .order = choice.order,
                       .cluster = choice.cluster(),
                       .last_row = choice.last_row};
  if (!choice.ragged.empty()) params.ragged = choice.ragged.data();
  std::vector<RowTile> tiles;
  tiles.reserve(choice.order.tiles() * choice.cluster());
  for (int i = 0; i < choice.order.tiles() * choice.cluster(); ++i) {
    tiles.push_back(params.tile(i / choice.cluster(), i % choice.cluster(),
                                kForwardShapes[choice.variant].rows()));
  }
  return tiles;
}

TEST(HopperDispatch, ItPicksTheVariantsThatAreFastestOnAnH100) {
  constexpr int kCausal = SDPA_CAUSAL_TOP_LEFT;
  EXPECT_EQ(forward_of(problem_of(16, 32, 1024, 1024, 64)), "d64v64m192n128s3");
  EXPECT_EQ(forward_of(problem_of(32, 12, 512, 512, 64)), "d64v64m192n128s3");
  EXPECT_EQ(forward_of(problem_of(1, 64, 256, 256, 64, kCausal)), "d64v64m128n128s3");
  EXPECT_EQ(forward_of(problem_of(1, 32, 256, 256, 128, kCausal)), "d128v128m64n128s2");
  EXPECT_EQ(forward_of(problem_of(16, 16, 1024, 1024, 128)), "d128v128m128n128s3-held");
  EXPECT_EQ(forward_of(problem_of(4, 16, 4096, 4096, 128, kCausal)), "d128v128m128n128s3-held");
  EXPECT_EQ(forward_of(problem_of(16, 8, 1024, 1024, 256, kCausal)), "d256v256m128n80s2");
  Problem masked = problem_of(1, 8, 256, 256, 64);
  masked.mask = tensor_of(1, 1, 256, 256);
  EXPECT_EQ(forward_of(masked), "mma");
}

TEST(HopperDispatch, EveryRowIsInOneTile) {
  std::mt19937 random(2);
  const auto up_to = [&](int limit) { return 1 + static_cast<int>(random() % limit); };
  for (int trial = 0; trial < 200; ++trial) {
    Problem p = problem_of(up_to(4), up_to(9), up_to(900), up_to(900), 8 * up_to(32), up_to(3) - 1);
    std::vector<std::int32_t> lengths;
    for (int b = 0; b < p.batch; ++b)
      lengths.insert(lengths.end(), {up_to(p.seq_q), up_to(p.seq_kv)});
    if (trial % 3 == 0) p.host_lengths = lengths.data();
    DeviceProperties device = kH100;
    device.multiprocessors = up_to(20);
    const ForwardChoice choice =
        choose_forward(p, device, {.forward = "wgmma", .l2_percent = up_to(3)}).value();
    ASSERT_LE(choice.clusters * choice.cluster(), device.multiprocessors);

    std::map<std::array<int, 3>, int> left;
    for (int i = 0; i < p.batch * p.heads; ++i) {
      for (int row = 0; row < p.host_band(i / p.heads).seq_q; row += kGroupRows)
        left[{i / p.heads, i % p.heads, row}] = 1;
    }
    for (const RowTile& tile : tiles_of(p, choice)) {
      for (int group = 0; group < kForwardShapes[choice.variant].groups; ++group) {
        if (tile.group_row(group) < tile.lengths.seq_q)
          --left[{tile.batch, tile.head, tile.group_row(group)}];
      }
    }
    ASSERT_THAT(left, testing::Each(testing::Pair(testing::_, 0))) << trial;
  }
}

// Steps of the busiest multiprocessor over the mean, where a free one takes the next tile.
double imbalance(const Problem& p) {
  const ForwardChoice choice = choose_forward(p, kH100, {}).value();
  const ForwardShape& s = kForwardShapes[choice.variant];
  std::priority_queue loads(std::greater<>(), std::vector<int>(kH100.multiprocessors));
  int most = 0;
  int total = 0;
  for (const RowTile& tile : tiles_of(p, choice)) {
    const BlockSpan span = key_blocks(KeyRules(p), tile, s.rows(), s.keys);
    const int load = loads.top() + span.end - span.begin;
    loads.pop();
    loads.push(load);
    most = std::max(most, load);
    total += span.end - span.begin;
  }
  return 1.0 * most * kH100.multiprocessors / total;
}

TEST(HopperDispatch, ThePapersGridKeepsEveryMultiprocessorBusy) {
  for (const int dim : {64, 128, 256}) {
    for (int seq = 1024; seq <= 16384; seq *= 2) {
      for (const int causal : {SDPA_CAUSAL_NONE, SDPA_CAUSAL_TOP_LEFT}) {
        EXPECT_LT(imbalance(problem_of(16384 / seq, 2048 / dim, seq, seq, dim, causal)), 1.06)
            << "dim " << dim << " seq " << seq << " causal " << causal;
      }
    }
  }
}

TEST(HopperDispatch, ARaggedBatchGoesInSectionsUnlessOneTileIsFarLonger) {
  std::vector<std::int32_t> lengths(32, 4096);
  Problem p = problem_of(16, 32, 4096, 1 << 20, 128, SDPA_CAUSAL_BOTTOM_RIGHT);
  p.host_lengths = lengths.data();
  EXPECT_EQ(choose_forward(p, kH100, {}).value().order.section, 1);
  EXPECT_LT(imbalance(p), 1.02);
  lengths[0] = 128;
  lengths[1] = 1 << 17;
  EXPECT_GT(choose_forward(p, kH100, {}).value().order.section, 8);
  EXPECT_LT(imbalance(p), 1.1);
}

TEST(HopperDispatch, ABoxOfAPagedCacheLiesInOnePage) {
  Problem p = problem_of(8, 16, 4096, 4096, 128);
  for (const auto& [page_size, keys] : {std::pair{16, 16}, {96, 32}, {256, 128}}) {
    p.page_size = page_size;
    const ForwardChoice choice =
        choose_forward(p, kH100, {.forward = "d128v128m128n128s2"}).value();
    EXPECT_EQ(choice.box_keys, keys);
    EXPECT_EQ(choice.cluster(), 1);
  }
  p.page_size = 24;
  EXPECT_EQ(forward_of(p), "mma");
}

TEST(HopperDispatch, FewRowsGetShortTiles) {
  EXPECT_THAT(forward_of(problem_of(1, 16, 197, 197, 64)), HasSubstr("m64"));
  EXPECT_THAT(forward_of(problem_of(64, 16, 4096, 4096, 64)), HasSubstr("m192"));
}

TEST(HopperDispatch, DimsArePaddedToTheNearestVariant) {
  EXPECT_THAT(forward_of(problem_of(8, 16, 4096, 4096, 40)), HasSubstr("d64v64"));
  EXPECT_THAT(forward_of(problem_of(8, 16, 4096, 4096, 160)), HasSubstr("d192v192"));
}

TEST(HopperDispatch, OnlyAlibiAndAGapNeedAGeneralVariant) {
  const auto general = [](const auto& change) {
    Problem p = problem_of(8, 16, 4096, 4096, 128);
    change(p);
    const ForwardChoice forward = choose_forward(p, kH100, {}).value();
    EXPECT_EQ(forward.schedule == Schedule::paired, !KeyRules(p).hides());
    return std::pair(kForwardShapes[forward.variant].general,
                     kBackwardShapes[choose_backward(p, kH100, {}).value().variant].general);
  };
  const std::pair neither(false, false);
  EXPECT_EQ(general([](Problem& p) { p.window_left = 500; }), neither);
  EXPECT_EQ(general([](Problem& p) { p.window_right = p.prefix = 500; }), neither);
  EXPECT_EQ(general([](Problem& p) { p.chunk = 500; }), neither);
  EXPECT_EQ(general([](Problem& p) { p.chunk = p.prefix = 500; }), std::pair(true, false));
  EXPECT_EQ(general([](Problem& p) { p.alibi_slopes.dtype = DType::fp32; }), std::pair(true, true));
}

TEST(HopperDispatch, LeavesToMmaWhatWouldNotFillTheChip) {
  EXPECT_EQ(forward_of(problem_of(32, 32, 32, 32, 32)), "mma");
  EXPECT_EQ(forward_of(problem_of(64, 32, 1, 8192, 128)), "mma");
  EXPECT_EQ(forward_of(problem_of(1, 2, 128, 1 << 17, 128)), "mma");
  EXPECT_EQ(forward_of(problem_of(8, 16, 4096, 4096, 33)), "mma");
}

TEST(HopperDispatch, BackwardCoversDimsTo128) {
  EXPECT_TRUE(choose_backward(problem_of(1, 8, 512, 512, 128), kH100, {}));
  EXPECT_FALSE(choose_backward(problem_of(1, 8, 512, 512, 136), kH100, {}));
}

TEST(HopperDispatch, BackwardSharesOutAGroupOnlyWhereKeyHeadsAreFew) {
  const auto shares = [](int batch, int kv_heads) {
    Problem p = problem_of(batch, 8 * kv_heads, 8192, 8192, 128, SDPA_CAUSAL_TOP_LEFT);
    p.kv_heads = kv_heads;
    return choose_backward(p, kH100, {}).value().shares;
  };
  EXPECT_GE(shares(1, 1), 4);
  EXPECT_EQ(shares(4, 8), 1);
}

TEST(HopperDispatch, RefusesAChoiceThatCannotDoTheProblem) {
  const auto refuses = [](const Problem& p, const Options& options, const char* reason) {
    EXPECT_THAT([&] { forward_of(p, options); }, ThrowsMessage<Refusal>(HasSubstr(reason)));
  };
  refuses(problem_of(1, 1, 512, 512, 33), {.forward = "wgmma"}, "multiples of 8");
  refuses(problem_of(1, 1, 512, 512, 256), {.forward = name_of(kForwardShapes[0])},
          "does not cover");
  refuses(problem_of(1, 1, 512, 512, 64, SDPA_CAUSAL_TOP_LEFT), {.schedule = Schedule::paired},
          "same keys");
}

TEST(HopperOptions, ABadValueIsNamed) {
  EXPECT_THAT([] { read_options([](const char*) { return "fast"; }); },
              ThrowsMessage<Refusal>(HasSubstr("forward is 'fast', not one of: auto, mma")));
  const auto percent = [](const char* key) { return key[0] == 'l' ? "5x" : nullptr; };
  EXPECT_THAT([&] { read_options(percent); },
              ThrowsMessage<Refusal>(HasSubstr("l2_percent is '5x'")));
}

}  // namespace
}  // namespace sdpa::kernels::cuda::hopper
