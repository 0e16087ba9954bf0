// That hidden keys cost nothing, shown without a clock: a product with a hidden value spreads its
// NaN, even at a weight of zero, and reading a protected page ends the test.
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <functional>
#include <numeric>
#include <random>

#include "kernels/cpu/common/chosen_keys.h"
#include "kernels/cpu/flash/paths.h"
#include "tests/unit/cpu_flash/run_pass.h"

namespace sdpa::kernels::cpu {
namespace {

constexpr int kKeys = 2048, kDim = 16;
constexpr int kMargin = 128;  // a panel of rows, and a patch of the mask's survey

struct Passes {
  const Pass &forward, &backward;
};

std::vector<Passes> usable_paths() {
  std::vector<Passes> paths{{portable::kForward, portable::kBackward}};
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) paths.push_back({avx2::kForward, avx2::kBackward});
  if (__builtin_cpu_supports("avx512vl")) paths.push_back({avx512::kForward, avx512::kBackward});
#endif
  return paths;
}

// Rows of ones, in pages of their own.
class Rows {
 public:
  Rows(int heads, int rows)
      : heads_(heads),
        rows_(rows),
        bytes_(sizeof(float) * heads * rows * kDim),
        floats_(static_cast<float*>(
            mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))) {
    std::fill_n(floats_, heads * rows * kDim, 1.0F);
  }
  Rows(const Rows&) = delete;
  Rows& operator=(const Rows&) = delete;
  ~Rows() { munmap(floats_, bytes_); }

  Tensor tensor() const {
    return {floats_, DType::fp32, {1, heads_, rows_, kDim}, {0, rows_ * kDim, kDim, 1}};
  }
  float& at(int row) const { return floats_[row * kDim]; }

  // Protects the pages of the rows that `is_far` holds for, and says how many rows that was.
  int protect(const std::function<bool(KeyRange)>& is_far) const {
    const auto page = static_cast<int>(sysconf(_SC_PAGESIZE) / sizeof(float) / kDim);
    int count = 0;
    for (int row = 0; row + page <= rows_; row += page) {
      if (!is_far({row, row + page})) continue;
      count += mprotect(&at(row), sizeof(float) * page * kDim, PROT_NONE) == 0 ? page : 0;
    }
    return count;
  }

 private:
  int heads_, rows_;
  std::size_t bytes_;
  float* floats_;
};

// The heads share one key head.
struct Case {
  explicit Case(int seq_q = kKeys, int heads = 1)
      : q(heads, seq_q),
        out(heads, seq_q),
        grad_q(heads, seq_q),
        k(1, kKeys),
        v(1, kKeys),
        grad_k(1, kKeys),
        grad_v(1, kKeys),
        p{.batch = 1,
          .heads = heads,
          .kv_heads = 1,
          .seq_q = seq_q,
          .seq_kv = kKeys,
          .head_dim = kDim,
          .head_dim_v = kDim,
          .scale = 0.25F,
          .q = q.tensor(),
          .k = k.tensor(),
          .v = v.tensor(),
          .out = out.tensor(),
          .grad_out = q.tensor(),
          .grad_q = grad_q.tensor(),
          .grad_k = grad_k.tensor(),
          .grad_v = grad_v.tensor()} {}

  // A row sees the keys of its own document.
  void set_documents(DType dtype) {
    documents = true;
    const auto fill = [&](auto& values, auto seen, auto hidden) {
      values.assign(p.seq_q * kKeys, hidden);
      for (int row = 0; row < p.seq_q; ++row) {
        const KeyRange keys = document_of(row);
        std::fill_n(values.data() + row * kKeys + keys.begin, keys.end - keys.begin, seen);
      }
      p.mask = {values.data(), dtype, {1, 1, p.seq_q, kKeys}, {0, 0, kKeys, 1}};
    };
    dtype == DType::boolean ? fill(bools, 1, 0) : fill(terms, 0.5F, -INFINITY);
  }

  // Each row draws blocks of 64 keys from the first `limit` keys.
  void set_topk(int limit) {
    p.topk = 256;
    p.topk_block = 64;
    std::mt19937 random(1);
    std::vector<int> blocks(limit / p.topk_block);
    std::iota(blocks.begin(), blocks.end(), 0);
    indices.resize(p.seq_q * p.topk);
    for (int row = 0; row < p.seq_q; ++row) {
      std::ranges::shuffle(blocks, random);
      for (int i = 0; i < p.topk / p.topk_block; ++i) {
        std::int32_t* const first = &indices[row * p.topk + i * p.topk_block];
        std::iota(first, first + p.topk_block, blocks[i] * p.topk_block);
      }
    }
    p.indices = {indices.data(), DType::int32, {1, p.seq_q, p.topk, 1}, {0, p.topk, 1, 0}};
  }

  KeyRange document_of(int row) const {
    const int first = p.host_band(0).diagonal(row) / 300 * 300;
    return {first, std::min(first + 300, kKeys)};
  }

  bool sees_any(int row, KeyRange keys) const {
    const auto meets = [&](KeyRange seen) {
      return std::max(seen.begin, keys.begin) < std::min(seen.end, keys.end);
    };
    if (p.topk > 0) {
      const auto chosen = chosen_keys(p, 0, row);
      for (int i = 0; i < p.topk; i += p.topk_block) {
        if (meets({chosen[i], chosen[i] + p.topk_block})) return true;
      }
      return false;
    }
    if (documents) return meets(document_of(row));
    return meets({0, p.prefix}) || meets(p.host_band(0).keys(row));
  }

  // Whether the row, or one that may share its panel, sees a key near these.
  bool is_near(int row, KeyRange keys) const {
    if (p.topk > 0) return sees_any(row, keys);
    const KeyRange wide{keys.begin - kMargin / 2, keys.end + kMargin / 2};
    return sees_any(std::max(row - kMargin / 2, 0), wide) || sees_any(row, wide) ||
           sees_any(std::min(row + kMargin / 2, p.seq_q - 1), wide);
  }

  Tiling run(const Passes& passes) {
    std::vector<RowStatistics> statistics(p.heads * p.seq_q);
    Job job{.problem = p, .statistics = statistics.data()};
    const Machine machine{2, 48 << 10, 1 << 20};
    const Schedule schedule = schedule_forward(p, passes.forward, machine);
    run_pass(job, passes.forward, schedule);
    job.problem.pass = SDPA_PASS_BACKWARD;
    if (p.topk == 0) run_pass(job, passes.backward, schedule_backward(p, passes.backward, machine));
    return schedule.tiling;
  }

  Rows q, out, grad_q, k, v, grad_k, grad_v;
  Problem p;
  bool documents = false;
  std::vector<std::uint8_t> bools;
  std::vector<float> terms;
  std::vector<std::int32_t> indices;
};

struct Rule {
  const char* name;
  void (*apply)(Case&);
};

constexpr Rule kRules[] = {
    {"window_sides", [](Case& c) { c.p.window_left = 100, c.p.window_right = 50; }},
    {"chunk", [](Case& c) { c.p.chunk = 256; }},
    {"prefix_and_window",
     [](Case& c) { c.p.causal = SDPA_CAUSAL_BOTTOM_RIGHT, c.p.window = 200, c.p.prefix = 5; }},
    {"bool_documents", [](Case& c) { c.set_documents(DType::boolean); }},
    {"additive_documents", [](Case& c) { c.set_documents(DType::fp32); }},
    {"topk", [](Case& c) { c.set_topk(c.p.seq_q == kKeys ? kKeys : kKeys / 2); }},
};

std::ostream& operator<<(std::ostream& stream, const Rule& rule) { return stream << rule.name; }

class CpuSkipping : public testing::TestWithParam<Rule> {};

TEST_P(CpuSkipping, AValueMeetsOnlyTheRowsThatSeeItOrNearlySo) {
  constexpr KeyRange kSpoilt{1000, 1001};
  Case c;
  GetParam().apply(c);
  c.v.at(kSpoilt.begin) = NAN;
  for (const Passes& passes : usable_paths()) {
    EXPECT_EQ(c.run(passes).cell_keys, c.p.topk > 0 ? 64 : 0);
    int seeing = 0, far = 0;
    for (int row = 0; row < kKeys; ++row) {
      if (c.sees_any(row, kSpoilt)) {
        ASSERT_TRUE(std::isnan(c.out.at(row))) << row;
        ++seeing;
      } else if (!c.is_near(row, kSpoilt)) {
        ASSERT_NEAR(c.out.at(row), 1, 1e-5) << row;
        ASSERT_NEAR(c.grad_q.at(row), c.p.topk > 0 ? 1 : 0, 1e-3) << row;
        ++far;
      }
    }
    EXPECT_GT(seeing, 100);
    EXPECT_GT(far, kKeys * 2 / 3);
  }
}

TEST_P(CpuSkipping, KeysAndValuesThatNoRowSeesAreNotRead) {
  for (const auto& [seq_q, heads] : {std::pair{1, 2}, {1, 40}, {3, 1}, {200, 1}}) {
    Case c(seq_q, heads);
    GetParam().apply(c);
    const auto is_far = [&](KeyRange keys) {
      for (int row = 0; row < c.p.seq_q; ++row) {
        if (c.is_near(row, keys)) return false;
      }
      return true;
    };
    EXPECT_GE(c.k.protect(is_far), kKeys / 4);
    EXPECT_GE(c.v.protect(is_far), kKeys / 4);
    for (const Passes& passes : usable_paths()) {
      c.out.at(seq_q - 1) = 0;
      c.run(passes);
      EXPECT_NEAR(c.out.at(seq_q - 1), 1, 1e-5);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Rules, CpuSkipping, testing::ValuesIn(kRules),
                         [](const auto& info) { return info.param.name; });

TEST(CpuMaskSurvey, DocumentsAreReadOnlyAtTheirEdgesAndNotCopied) {
  Case c;
  c.set_documents(DType::boolean);
  MaskSurvey survey(c.p);
  for (std::int64_t part = 0; part < survey.parts(); ++part) survey.take(part);
  const auto look = [&](KeyRange keys) {
    const MaskSurvey::Area area = survey.look({}, 640, 703, keys);
    return std::tuple(area.keys.begin, area.keys.end, area.is_clear);
  };
  EXPECT_EQ(look({0, kKeys}), std::tuple(576, 960, false));
  EXPECT_EQ(look({650, 890}), std::tuple(650, 890, true));
  EXPECT_FALSE(survey.copy_pays());
}

}  // namespace
}  // namespace sdpa::kernels::cpu
