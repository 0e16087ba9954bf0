// The arithmetic that the mma.sync kernels index and draw with.
#include "kernels/cuda/efficient/geometry.h"

#include <gtest/gtest.h>

#include <random>

#include "kernels/cuda/common/dropout.cuh"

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

TEST(EfficientGeometry, RowsSeeingInvertsTheBand) {
  for (int code = 0; code < 7 * 7 * 3 * 5; ++code) {
    const int causal = code / 49 % 3;
    const Band band{1 + code % 7, 1 + code / 7 % 7, causal, causal != 0 ? code / 147 : 0};
    for (int key = 0; key < band.seq_kv; ++key) {
      const KeyRange rows = rows_seeing(band, key);
      for (int row = 0; row < band.seq_q; ++row) {
        const KeyRange keys = band.keys(row);
        ASSERT_EQ(rows.begin <= row && row < rows.end, keys.begin <= key && key < keys.end) << code;
      }
    }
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
