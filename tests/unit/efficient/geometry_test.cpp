// The arithmetic that the mma.sync kernels index and draw with.
#include "kernels/cuda/efficient/geometry.h"

#include <gtest/gtest.h>

#include <random>

#include "kernels/cuda/common/dropout.cuh"
#include "tests/unit/efficient/bands.h"

namespace sdpa::kernels::cuda::efficient {
namespace {

TEST(EfficientGeometry, DivisorIsExactAtEveryScale) {
  constexpr int kLargest = std::numeric_limits<int>::max();
  std::mt19937 random(1);
  for (int trial = 0; trial < 20000; ++trial) {
    const int value = std::max(static_cast<int>(random() >> (1 + trial % 31)), 1);
    const int last_multiple = kLargest / value * value;
    const Divisor divisor(value);
    for (const int n : {0, value - 1, value, last_multiple - 1, last_multiple, kLargest}) {
      ASSERT_EQ(divisor.quotient(n), n / value) << n << " / " << value;
      ASSERT_EQ(divisor.remainder(n), n % value);
    }
  }
}

bool holds(KeyRange range, int index) { return range.begin <= index && index < range.end; }

void check_pair(const Band& band, int row, int key) {
  const KeyRules rules(band);
  const Lengths lengths = Lengths::of(band);
  const bool in_prefix = rules.has_gap() && key < rules.prefix();
  ASSERT_EQ(in_prefix || holds(rules.keys(lengths, row), key), sees(band, row, key));
  ASSERT_EQ(holds(rules.rows(lengths, key), row), sees(band, row, key));
  ASSERT_TRUE(holds(rules.hull(lengths, row, row), key) || !sees(band, row, key));
  ASSERT_TRUE(rules.hides() || sees(band, row, key));
}

TEST(CudaKeyRules, AgreeWithTheDefinitionsBothWaysRound) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 5000; ++trial) {
    const Band band = random_band(random, 12);
    for (int pair = 0; pair < band.seq_q * band.seq_kv; ++pair) {
      ASSERT_NO_FATAL_FAILURE(check_pair(band, pair / band.seq_kv, pair % band.seq_kv)) << trial;
    }
  }
}

TEST(CudaKeyRules, HoldAtTheLargestSizes) {
  constexpr int kMost = 1 << 30;
  std::mt19937 random(2);
  const auto enlarge = [&](int& size) {
    if (size > 0 && random() % 2 == 0) size = kMost + 1 - size;
  };
  for (int trial = 0; trial < 5000; ++trial) {
    Band band = random_band(random, 4);
    for (int* size : {&band.seq_q, &band.seq_kv, &band.window, &band.window_left,
                      &band.window_right, &band.chunk, &band.prefix}) {
      enlarge(*size);
    }
    for (const int row : {0, band.seq_q / 2, band.seq_q - 1}) {
      for (const int key : {0, band.seq_kv / 2, band.seq_kv - 1}) {
        ASSERT_NO_FATAL_FAILURE(check_pair(band, row, key)) << trial;
      }
    }
  }
}

TEST(EfficientGeometry, AWalkTakesEachSeenKeyOnceAndJumpsTheGap) {
  constexpr int kRows = 5;
  std::mt19937 random(3);
  for (int trial = 0; trial < 3000; ++trial) {
    SCOPED_TRACE(trial);
    const Band band = random_band(random, 400);
    const KeyRules rules(band);
    const int step = 16 * (1 + trial % 3);
    const int first = static_cast<int>(random() % band.seq_q);
    const int last = std::min(first + kRows, band.seq_q) - 1;
    const Reach reach =
        Reach::of(rules.keys(Lengths::of(band), first), rules.keys(Lengths::of(band), last));
    const KeyWalk walk = KeyWalk::over(reach.some, band.prefix, step);
    const auto pairs_in = [&](int begin, int end) {
      int pairs = 0;
      for (int row = first; row <= last; ++row) {
        for (int key = begin; key < end; ++key) pairs += sees(band, row, key) ? 1 : 0;
      }
      return pairs;
    };
    int met = 0;
    int next_key = 0;
    for (int place = walk.places.begin / 16 * 16; place < walk.places.end; place += step) {
      const int key = walk.key_at(place);
      ASSERT_TRUE(key >= next_key && key % 16 == 0);
      next_key = key + step;
      const int pairs = pairs_in(key, std::min(next_key, walk.places.end));
      met += pairs;
      ASSERT_EQ(reach.covers(key, step, band.prefix), pairs == (last + 1 - first) * step);
      if (reach.some.begin == reach.some.end) continue;  // it may take one step for nothing
      ASSERT_GT(pairs, 0);
      ASSERT_TRUE(reach.touches(key, step, band.prefix));
    }
    ASSERT_EQ(met, pairs_in(0, band.seq_kv));
  }
}

TEST(EfficientGeometry, TheRowsOfAMatrixLoadFallInDifferentBanks) {
  for (const DType dtype : {DType::bf16, DType::fp32}) {
    for (int dim = 1; dim <= 1024; ++dim) {
      const Geometry g({.heads = 1, .kv_heads = 1, .head_dim = dim, .q = {.dtype = dtype}});
      ASSERT_EQ(g.key_shape.pitch() % 32, 16) << dim;
    }
  }
}

// The share of 256 rows of 512 keys for which `holds`.
template <class Holds>
double share_where(const Holds& holds) {
  int count = 0;
  for (int i = 0; i < 256 * 512; ++i) count += holds(i / 512, i % 512) ? 1 : 0;
  return count / (256.0 * 512);
}
constexpr double kFourSigma = 0.0056;

TEST(CudaDropout, KeepsAtTheRateAsked) {
  for (const float rate : {0.01F, 0.1F, 0.2F, 0.9F}) {
    const Dropout dropout(rate, 0);
    const auto kept = [&](int row, int key) { return dropout.keeps(dropout.row(0, 0, row), key); };
    EXPECT_NEAR(share_where(kept), 1 - rate, 2 * kFourSigma * std::sqrt(rate * (1 - rate)));
  }
}

TEST(CudaDropout, NeighboursAlongEveryAxisAreIndependent) {
  const Dropout dropout(0.5F, 1);
  const auto agreement = [&](const Dropout& other, int batch, int head, int rows, int keys) {
    return share_where([&](int row, int key) {
      return dropout.keeps(dropout.row(0, 0, row), key) ==
             other.keeps(other.row(batch, head, row + rows), key + keys);
    });
  };
  EXPECT_EQ(agreement(Dropout(0.5F, 1), 0, 0, 0, 0), 1);
  EXPECT_NEAR(agreement(Dropout(0.5F, 2), 0, 0, 0, 0), 0.5, kFourSigma);
  EXPECT_NEAR(agreement(dropout, 1, 0, 0, 0), 0.5, kFourSigma);
  EXPECT_NEAR(agreement(dropout, 0, 1, 0, 0), 0.5, kFourSigma);
  EXPECT_NEAR(agreement(dropout, 0, 0, 1, 0), 0.5, kFourSigma);
  for (const int keys : {1, 2, 3, 8, 64, 4096}) {
    EXPECT_NEAR(agreement(dropout, 0, 0, 0, keys), 0.5, kFourSigma) << keys;
  }
}

}  // namespace
}  // namespace sdpa::kernels::cuda::efficient
