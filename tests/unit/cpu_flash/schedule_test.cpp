#include "kernels/cpu/flash/schedule.h"

#include <gtest/gtest.h>

#include <map>
#include <random>
#include <tuple>

#include "kernels/cpu/common/thread_pool.h"

namespace sdpa::kernels::cpu {
namespace {

constexpr Pass kWide{
    .lanes = 16, .panel_rows = 64, .most_tile_keys = 128, .most_streamed_rows = 24};

Machine with_threads(int threads) { return {threads, 48 << 10, 1 << 20}; }

Problem random_problem(std::mt19937& random) {
  const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
  Problem p{.batch = up_to(3), .kv_heads = up_to(3)};
  p.heads = p.kv_heads * up_to(5);
  p.seq_q = up_to(up_to(200));
  p.seq_kv = up_to(3000);
  p.head_dim = p.head_dim_v = up_to(600);
  p.causal = up_to(3) - 1;
  p.window = p.causal != SDPA_CAUSAL_NONE && up_to(2) == 1 ? up_to(900) : 0;
  if (p.causal == SDPA_CAUSAL_NONE && up_to(2) == 1) {
    p.window_left = up_to(900) - 2;
    p.window_right = up_to(90) - 2;
  }
  if (up_to(4) == 1) p.chunk = up_to(500);
  if (up_to(3) == 1) p.prefix = up_to(up_to(900));
  if (up_to(5) == 1) {
    p.topk_block = up_to(80);
    p.topk = p.topk_block * up_to(9);
  }
  p.q.dtype = DType::bf16;
  p.k.stride[2] = up_to(2) - 1;  // with 1, the heads are interleaved
  return p;
}

// Among `keys`. Under top-k, those are places in the row's list.
int visible_among(const Problem& p, int b, std::int64_t row, KeyRange keys) {
  const auto common = [&](int begin, int end) {
    return std::max(0, std::min(end, keys.end) - std::max(begin, keys.begin));
  };
  if (p.topk > 0) return common(0, std::min(p.topk, p.seq_kv));
  const Band band = p.host_band(b);
  const KeyRange seen = band.keys(static_cast<int>(row / p.group()));
  return common(0, band.prefix_end()) + common(std::max(seen.begin, band.prefix_end()), seen.end);
}

// How many of the tasks in the shares have each row, and how many of its visible keys they have.
using Row = std::tuple<int, int, std::int64_t>;
struct Coverage {
  int tasks = 0, keys = 0;
};

std::map<Row, Coverage> coverage_of(const Problem& p, const Schedule& schedule) {
  std::map<Row, Coverage> rows;
  for (const TaskRun share : schedule.shares) {
    for (const Task& task : std::span(schedule.tasks).subspan(share.first, share.count)) {
      for (std::int64_t row = task.first_row; row < task.first_row + task.rows; ++row) {
        for (int kv_head = task.kv_head; kv_head < task.kv_head + task.kv_heads; ++kv_head) {
          Coverage& coverage = rows[{task.b, kv_head, row}];
          ++coverage.tasks;
          coverage.keys += visible_among(p, task.b, row, task.keys);
        }
      }
    }
  }
  return rows;
}

TEST(CpuSchedule, EveryVisiblePairIsComputedOnceOnAnyMachine) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 150; ++trial) {
    const Problem p = random_problem(random);
    const Machine machine{1 << trial % 8, 4096 << trial % 7, 65536 << trial % 9};
    const Schedule schedule = schedule_forward(p, kWide, machine);
    const auto forward = coverage_of(p, schedule);
    const auto backward = coverage_of(p, schedule_backward(p, kWide, machine));
    ASSERT_EQ(forward.size(), p.batch * p.heads * p.seq_q) << trial;
    ASSERT_EQ(backward.size(), forward.size()) << trial;
    for (const auto& [row, coverage] : forward) {
      ASSERT_EQ(coverage.keys, visible_among(p, 0, std::get<2>(row), {0, p.seq_kv})) << trial;
      ASSERT_EQ(backward.at(row).tasks, 1) << trial;
    }
    // The kernel itself cuts up a task that it takes by query, unless that has a partial.
    const bool is_by_query = p.topk > 0 && schedule.tiling.cell_keys == 0;
    for (const Task& task : schedule.tasks) {
      if (is_by_query && task.partial < 0) continue;
      ASSERT_LE(task.rows, is_by_query ? std::min(p.group(), schedule.tiling.block_rows)
                                       : schedule.tiling.block_rows)
          << trial;
    }
  }
}

TEST(CpuSchedule, OneRowOfOneHeadFeedsEveryThread) {
  const Problem decode{1, 1, 1, 1, 32768, 128, 128};
  EXPECT_GE(schedule_forward(decode, kWide, with_threads(16)).shares.size(), 16);
}

TEST(CpuSchedule, ALargeGroupOfHeadsStreamsLongKeysAndPacksShortOnes) {
  const auto few_rows = [](int heads, int keys) {
    return schedule_forward({1, heads, 1, 1, keys, 128, 128}, kWide, with_threads(2))
        .tiling.few_rows;
  };
  EXPECT_EQ(few_rows(16, 4096), 16);
  EXPECT_EQ(few_rows(16, 16), 8);
  EXPECT_EQ(few_rows(32, 4096), 8);
}

TEST(CpuSchedule, TopKIsTakenByKeyWhereManyQueriesShareEachCell) {
  const auto cell_keys = [](int group, int seq_q, int seq_kv, int block) {
    Problem p{1, 4 * group, 4, seq_q, seq_kv, 128, 128};
    p.topk = 1024;
    p.topk_block = block;
    return schedule_forward(p, kWide, with_threads(2)).tiling.cell_keys;
  };
  EXPECT_EQ(cell_keys(1, 8192, 8192, 64), 64);
  EXPECT_EQ(cell_keys(1, 8192, 8192, 16), 16);
  EXPECT_EQ(cell_keys(1, 2048, 2048, 1), 64);
  EXPECT_EQ(cell_keys(1, 65536, 65536, 1), 0);
  EXPECT_EQ(cell_keys(128, 8192, 8192, 1), 0);
  EXPECT_EQ(cell_keys(4, 1, 8192, 64), 0);
}

TEST(CpuSchedule, InterleavedHeadsAreReadTogetherWhereTheyOutgrowL2) {
  const auto together = [](int keys, std::int64_t head_stride, std::int64_t key_stride) {
    Problem p{1, 12, 12, 1, keys, 64, 64};
    p.q.dtype = DType::bf16;
    p.k = {.stride = {0, head_stride, key_stride, 1}};
    const Schedule schedule = schedule_forward(p, kWide, with_threads(2));
    for (const auto& [row, coverage] : coverage_of(p, schedule)) EXPECT_EQ(coverage.keys, keys);
    return schedule.tasks[0].kv_heads;
  };
  EXPECT_EQ(together(4096, 64, 768), 6);
  EXPECT_EQ(together(128, 64, 768), 1);
  EXPECT_EQ(together(4096, 1 << 18, 64), 1);
}

TEST(CpuSchedule, BackwardOfOneHeadKeepsOneSumForEachThread) {
  const Problem p{1, 1, 1, 32768, 32768, 64, 64, SDPA_PASS_BACKWARD, SDPA_CAUSAL_TOP_LEFT};
  const Schedule schedule = schedule_backward(p, kWide, with_threads(4));
  EXPECT_EQ(schedule.shares.size(), 4);
  EXPECT_EQ(schedule.partials_size, 4 * backward_partial_size(p));
  EXPECT_FALSE(schedule.tiling.whole_heads);
}

TEST(CpuSchedule, OnlyASmallSharedMaskIsCopied) {
  const auto copied = [](int heads, int seq) {
    Problem p{1, heads, heads, seq, seq, 64, 64};
    p.mask = {nullptr, DType::boolean, {1, 1, seq, seq}, {0, 0, seq, 1}};
    return schedule_forward(p, kWide, with_threads(2)).mask_copy_size > 0;
  };
  EXPECT_TRUE(copied(12, 1024));
  EXPECT_FALSE(copied(1, 1024));
  EXPECT_FALSE(copied(12, 32768));
}

TEST(ThreadPool, RunsEachTaskOnceInEveryCall) {
  ThreadPool pool(5);
  for (int count = 0; count < 200; ++count) {
    std::vector<int> runs(count);
    pool.run(count, [&](std::int64_t index, int thread) { runs[index] += thread < pool.size(); });
    ASSERT_EQ(runs, std::vector<int>(count, 1));
  }
}

}  // namespace
}  // namespace sdpa::kernels::cpu
