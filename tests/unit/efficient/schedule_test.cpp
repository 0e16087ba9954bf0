// Schedules, at sizes that are too large to interpret.
#include "kernels/cuda/efficient/schedule.h"

#include <gtest/gtest.h>

#include <map>
#include <random>
#include <set>

#include "kernels/cuda/efficient/backward.h"

namespace sdpa::kernels::cuda::efficient {
namespace {

constexpr DeviceProperties kA100{80, 108, 163 << 10, 164 << 10, 40 << 20};
constexpr DeviceProperties kRtx3090{86, 82, 99 << 10, 100 << 10, 6 << 20};
constexpr DeviceProperties kH100{90, 132, 227 << 10, 228 << 10, 50 << 20};
constexpr std::array kDevices{kA100, kRtx3090, kH100};

Problem llama(int batch, int seq_q, int seq_kv) {
  Problem p{.batch = batch, .heads = 32, .kv_heads = 8, .seq_q = seq_q, .seq_kv = seq_kv};
  p.head_dim = p.head_dim_v = 128;
  p.causal = SDPA_CAUSAL_BOTTOM_RIGHT;
  p.q.dtype = DType::bf16;
  return p;
}

Work work_of(const ForwardLaunch& launch, const Problem& p, int block) {
  Schedule schedule = launch.schedule;
  if (!launch.list.empty()) schedule.list = launch.list.data();
  return schedule.work(block, p, launch.tiling.rows());
}

// `lengths` keeps the ragged ones' lengths alive.
Problem random_problem(std::mt19937& random, std::vector<std::int32_t>& lengths) {
  // Up to 2^bits, with every scale as likely.
  const auto size = [&](int bits) {
    return 1 + static_cast<int>(random() % (2 << random() % bits));
  };
  Problem p{.batch = size(3), .kv_heads = size(3), .seq_q = size(9), .seq_kv = size(16)};
  p.heads = p.kv_heads * size(3);
  p.head_dim = size(8);
  p.head_dim_v = size(8);
  p.causal = static_cast<int>(random() % 3);
  p.window = p.causal != SDPA_CAUSAL_NONE && random() % 2 == 0 ? size(12) : 0;
  p.q.dtype = random() % 2 == 0 ? DType::bf16 : DType::fp32;
  if (random() % 4 == 0) {  // for the unrolled kernel
    p.head_dim = p.head_dim_v = 64 << random() % 2;
    p.scale = 1;
  }
  if (p.causal == SDPA_CAUSAL_NONE && random() % 2 == 0) {
    p.window_left = size(12) - 1;
    p.window_right = size(12) - 1;
  }
  if (random() % 4 == 0) p.chunk = size(12);
  if (random() % 4 == 0) p.prefix = size(10);
  if (random() % 3 != 0) return p;
  for (int b = 0; b < p.batch; ++b) {
    lengths.insert(lengths.end(), {std::min(size(9), p.seq_q), std::min(size(16), p.seq_kv)});
  }
  p.host_lengths = lengths.data();
  return p;
}

// Adds the launch's packed rows to `rows`, by batch entry and key head.
void check_launch(const Geometry& g, const ForwardLaunch& launch,
                  std::map<std::array<int, 2>, int>& rows) {
  const Tiling& tiling = launch.tiling;
  std::set<std::array<int, 3>> tiles;
  std::set<int> slots;
  for (int block = 0; block < launch.blocks;) {
    const Work first = work_of(launch, g.p, block);
    const Band band = g.p.host_band(first.batch);
    ASSERT_TRUE(tiles.insert({first.batch, first.kv_head, first.first_row}).second);
    ASSERT_EQ(first.first_row % tiling.rows(), 0);
    const int own_rows = std::min(tiling.rows(), band.seq_q * g.p.group() - first.first_row);
    ASSERT_GT(own_rows, 0);
    ASSERT_LE(own_rows, launch.slot_rows);
    rows[{first.batch, first.kv_head}] += own_rows;

    const KeyRange seen = g.reach_of(Lengths::of(band), first.first_row, tiling.rows()).some;
    KeyRange keys = KeyWalk::over(seen, g.p.prefix, tiling.keys()).places;
    if (keys.begin == keys.end) keys = {};
    int next_key = keys.begin / 16 * 16;
    for (int split = 0; split < first.splits; ++split, ++block) {
      const Work work = work_of(launch, g.p, block);
      ASSERT_EQ(work.split, split);
      const KeyRange share = work.share_of(keys, tiling.keys());
      ASSERT_EQ(share.begin, next_key);
      next_key = share.end;
      if (first.splits == 1) continue;
      ASSERT_NE(launch.merge, Merge::nobody);
      ASSERT_LT(work.first_slot + split, launch.slots);
      ASSERT_TRUE(slots.insert(work.first_slot + split).second);
    }
    ASSERT_EQ(next_key, keys.end);
  }
}

TEST(EfficientSchedule, EachRowMeetsEachOfItsKeysOnce) {
  for (unsigned seed = 0; seed < 1800; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    std::vector<std::int32_t> lengths;
    Problem p = random_problem(random, lengths);
    if (seed >= 1500) {
      p.k.dtype = DType::int8;
      p.kv_scale = SDPA_KV_SCALE_TOKEN;
    }
    const Geometry g(p);
    std::map<std::array<int, 2>, int> rows;
    for (const ForwardLaunch& launch : plan_forward(g, kDevices[seed % 3])) {
      ASSERT_NO_FATAL_FAILURE(check_launch(g, launch, rows));
    }
    ASSERT_EQ(rows.size(), g.p.batch * g.p.kv_heads);
    for (const auto& [head, count] : rows) {
      ASSERT_EQ(count, g.p.host_band(head[0]).seq_q * g.p.group());
    }
  }
}

TEST(EfficientSchedule, EveryDimensionUpTo256FitsEveryChip) {
  for (int code = 0; code < 256 * 3 * 2 * 2; ++code) {
    SCOPED_TRACE(code);
    const DeviceProperties& device = kDevices[code / 256 % 3];
    Problem p = llama(4, code / 768 % 2 == 0 ? 1 : 4096, 4096);
    p.head_dim = p.head_dim_v = 1 + code % 256;
    p.q.dtype = code < 1536 ? DType::fp16 : DType::fp32;
    const Geometry g(p);
    const Tiling tiling = plan_forward(g, device).at(0).tiling;
    ASSERT_LE(tiling.shared_bytes, device.shared_per_block);
    ASSERT_LE(tiling.warps(), kMaxWarps);
    ASSERT_GE(tiling.variant.columns * tiling.value_warps, p.head_dim_v);
    for (const bool by_key : {true, false}) {
      const GradientTiling gradients = plan_gradients(g, device, by_key);
      ASSERT_LE(gradients.shared_bytes, device.shared_per_block);
      ASSERT_GE(gradients.slices * gradient_columns(by_key, gradients.tall), p.head_dim);
    }
  }
}

TEST(EfficientSchedule, DecodeFillsTheChipInOneLaunch) {
  for (const DeviceProperties& device : kDevices) {
    for (const int keys : {8192, 131072}) {
      const ForwardLaunch launch = plan_forward(Geometry(llama(1, 1, keys)), device).at(0);
      EXPECT_EQ(launch.tiling.rows(), kTileRows);
      EXPECT_EQ(launch.merge, Merge::last_block);
      EXPECT_GE(launch.blocks, 0.9 * device.multiprocessors);
    }
  }
  EXPECT_EQ(plan_forward(Geometry(llama(64, 1, 8192)), kH100).at(0).merge, Merge::nobody);
}

TEST(EfficientSchedule, TheGapAfterAPrefixGetsNoSplits) {
  const auto splits = [](int keys) {
    Problem p = llama(1, 1, keys);
    p.window = 1024;
    p.prefix = 4;
    return plan_forward(Geometry(p), kH100, {.splits = 128}).at(0).splits;
  };
  EXPECT_EQ(splits(8192), 1024 / 128 + 1);
  EXPECT_EQ(splits(131072), splits(8192));
}

TEST(EfficientSchedule, CausalRowsWithTheMostKeysStartFirst) {
  const Problem p = llama(1, 2048, 2048);
  const ForwardLaunch launch = plan_forward(Geometry(p), kH100).at(0);
  EXPECT_EQ(work_of(launch, p, 0).first_row, 2048 * p.group() - launch.tiling.rows());
  EXPECT_EQ(work_of(launch, p, launch.blocks - 1).first_row, 0);
}

TEST(EfficientSchedule, ARaggedBatchSplitsOnlyItsLongEntries) {
  const std::int32_t lengths[] = {1, 100, 1, 100000, 512, 512};
  Problem p = llama(3, 512, 100000);
  p.host_lengths = lengths;
  const std::vector<ForwardLaunch> launches = plan_forward(Geometry(p), kH100);
  ASSERT_EQ(launches.size(), 2);
  EXPECT_EQ(launches[1].tiling.rows(), kTileRows);
  EXPECT_GE(launches[1].blocks, kH100.multiprocessors);
  for (const Work& work : launches[1].list) EXPECT_EQ(work.splits > 1, work.batch == 1);
}

TEST(EfficientSchedule, LatentAttentionFitsIn16BitsAndIsRefusedWhereItCannot) {
  Problem p = llama(8, 1, 8192);
  p.heads = 128;
  p.kv_heads = 1;
  p.head_dim = 576;
  p.head_dim_v = 512;
  for (const DeviceProperties& device : kDevices) {
    EXPECT_EQ(plan_forward(Geometry(p), device).at(0).tiling.value_warps, 2);
  }
  p.q.dtype = DType::fp32;
  EXPECT_THROW(plan_forward(Geometry(p), kRtx3090), Refusal);
}

TEST(EfficientSchedule, QuantisedDecodeKeepsMoreKeysInFlight) {
  for (const DeviceProperties& device : kDevices) {
    Problem p = llama(1, 1, 32768);
    const int plain_keys = plan_forward(Geometry(p), device).at(0).tiling.keys();
    p.k.dtype = DType::int8;
    p.kv_scale = SDPA_KV_SCALE_TOKEN;
    const ForwardLaunch launch = plan_forward(Geometry(p), device).at(0);
    EXPECT_GE(launch.tiling.keys(), 2 * plain_keys);
    EXPECT_EQ(launch.merge, Merge::last_block);
    EXPECT_GE(launch.blocks, 0.9 * device.multiprocessors);
  }
}

TEST(EfficientSchedule, OptionsOverruleIt) {
  const auto text = [](const Tuning& tuning) {
    return text_of(plan_forward(Geometry(llama(1, 1, 8192)), kH100, tuning).at(0));
  };
  EXPECT_EQ(text({}), "short 16x64, 4 warps, 3 stages, 16 splits merged by the last block");
  EXPECT_EQ(text({.warps = 4, .stages = 2, .splits = 1}), "short 16x64, 4 warps, 2 stages");
  EXPECT_EQ(text({.kernel = Tuning::Kernel::long_rows, .stages = 2, .splits = 4}),
            "long 32x32, 1 warps, 2 stages, 4 splits merged by a second kernel");
}

Problem prefill(int dim) {
  Problem p = llama(1, 4096, 4096);
  p.head_dim = p.head_dim_v = dim;
  p.scale = 0.125F;
  return p;
}

TEST(EfficientSchedule, UnrolledTilesFollowTheChipsSharedMemory) {
  const auto check = [](const Problem& p, const DeviceProperties& device, int warps, int blocks) {
    const Tiling tiling = plan_forward(Geometry(p), device).at(0).tiling;
    EXPECT_TRUE(tiling.variant.unrolled);
    EXPECT_EQ(tiling.keys(), 64);
    EXPECT_EQ(tiling.warps(), warps);
    EXPECT_LE(tiling.shared_bytes, device.shared_per_block);
    EXPECT_EQ(resident_blocks(device, tiling.shared_bytes, warps), blocks);
  };
  for (const DeviceProperties& device : kDevices) check(prefill(64), device, 4, 2);
  Problem p = prefill(128);
  check(p, kA100, 8, 1);
  check(p, kRtx3090, 4, 1);
  check(p, kH100, 4, 2);
  p.seq_q = 256;  // 64 tiles of 128 rows
  check(p, kA100, 4, 1);
}

TEST(EfficientSchedule, OnlyPlainAlignedCasesAreUnrolled) {
  const auto unrolled = [](const auto& change, const Tuning& tuning = {}) {
    Problem p = prefill(128);
    change(p);
    return plan_forward(Geometry(p), kA100, tuning).at(0).tiling.variant.unrolled;
  };
  EXPECT_TRUE(unrolled([](Problem& p) { p.window = 100; }));
  EXPECT_TRUE(unrolled([](Problem& p) { p.chunk = 100; }));
  EXPECT_TRUE(unrolled([](Problem& p) { p.prefix = 100; }));
  EXPECT_FALSE(unrolled([](Problem& p) { p.prefix = p.window = 100; }));
  EXPECT_FALSE(unrolled([](Problem& p) { p.alibi_slopes.dtype = DType::fp32; }));
  EXPECT_TRUE(unrolled([](Problem& p) { p.page_size = 48; }));
  EXPECT_FALSE(unrolled([](Problem& p) { p.page_size = 8; }));
  EXPECT_FALSE(unrolled([](Problem& p) { p.head_dim = 120; }));
  EXPECT_FALSE(unrolled([](Problem& p) { p.head_dim_v = 64; }));
  EXPECT_FALSE(unrolled([](Problem& p) { p.k.stride[2] = 129; }));
  EXPECT_FALSE(unrolled([](Problem& p) { p.q.dtype = DType::fp32; }));
  EXPECT_FALSE(unrolled([](Problem& p) { p.scale = -1; }));
  EXPECT_FALSE(unrolled([](Problem& p) { p.softcap = 30; }));
  EXPECT_FALSE(unrolled([](Problem& p) { p.dropout = 0.1F; }));
  EXPECT_FALSE(unrolled([](Problem&) {}, {.kernel = Tuning::Kernel::long_rows}));
  EXPECT_FALSE(unrolled([](Problem&) {}, {.stages = 3}));
  const Tuning too_large{.kernel = Tuning::Kernel::unrolled, .warps = 8};
  EXPECT_THROW(plan_forward(Geometry(prefill(128)), kRtx3090, too_large), Refusal);
}

TEST(EfficientSchedule, GradientTilesAreTallOnlyWherePlainAndPlenty) {
  Problem p = llama(1, 8192, 8192);
  EXPECT_TRUE(plan_gradients(Geometry(p), kH100, false).tall);
  EXPECT_FALSE(plan_gradients(Geometry(p), kH100, true).tall);
  p.head_dim = p.head_dim_v = 64;
  EXPECT_TRUE(plan_gradients(Geometry(p), kH100, true).tall);
  p.prefix = p.window = 100;
  EXPECT_TRUE(plan_gradients(Geometry(p), kH100, true).tall);
  EXPECT_FALSE(plan_gradients(Geometry(p), kH100, false).tall);
  Problem biased = p;
  biased.alibi_slopes.dtype = DType::fp32;
  EXPECT_FALSE(plan_gradients(Geometry(biased), kH100, true).tall);
  p.dropout = 0.1F;
  EXPECT_FALSE(plan_gradients(Geometry(p), kH100, true).tall);
  EXPECT_FALSE(plan_gradients(Geometry(llama(1, 128, 128)), kH100, false).tall);
}

}  // namespace
}  // namespace sdpa::kernels::cuda::efficient
