#include "bench/tensor/dtype.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>

namespace sdpa {
namespace {

double rounded(DType dtype, double value) {
  std::array<std::byte, 4> bytes{};
  store(dtype, value, bytes.data());
  return load(dtype, bytes.data());
}

TEST(DTypes, EveryValueSurvivesARoundTrip) {
  for (const DType dtype : {DType::bf16, DType::fp16}) {
    for (int bits = 0; bits < 1 << 16; ++bits) {
      const double value = load(dtype, reinterpret_cast<const std::byte*>(&bits));
      const double again = rounded(dtype, value);
      ASSERT_TRUE(std::isnan(value) ? std::isnan(again) : again == value) << bits;
    }
  }
}

TEST(DTypes, StoringRoundsToEven) {
  EXPECT_EQ(rounded(DType::bf16, 257), 256);
  EXPECT_EQ(rounded(DType::bf16, 259), 260);
  EXPECT_EQ(rounded(DType::fp16, 2049), 2048);
  EXPECT_EQ(rounded(DType::fp16, 0x1.8p-24), 0x1p-23);
  EXPECT_EQ(rounded(DType::fp16, 65519), 65504);
  EXPECT_EQ(rounded(DType::fp16, 65520), INFINITY);
}

TEST(DTypes, EachRowDescribesItsOwnConversions) {
  for (const DType dtype : floating_dtypes()) {
    SCOPED_TRACE(name_of(dtype));
    const auto bits = [&](double value) {
      std::uint64_t word = 0;
      store(dtype, value, reinterpret_cast<std::byte*>(&word));
      return word;
    };
    const auto [roundoff, lowest, underflow, non_finite] = format_of(dtype);
    EXPECT_EQ(from_dlpack(traits_of(dtype).dlpack), dtype);
    EXPECT_EQ(bits(1 + roundoff), bits(1));  // a tie, which goes to the even side
    EXPECT_NE(bits(1 + 2 * roundoff), bits(1));
    EXPECT_NE(bits(2 * underflow), bits(0));
    EXPECT_EQ(bits(std::nan("")) & non_finite, non_finite);
    const std::uint64_t least = bits(lowest);
    EXPECT_EQ(load(dtype, reinterpret_cast<const std::byte*>(&least)), lowest);
    EXPECT_NE(least & non_finite, non_finite);
    EXPECT_EQ((least + 1) & non_finite, non_finite);
    const std::uint64_t poison = ~std::uint64_t{0};
    EXPECT_TRUE(std::isnan(load(dtype, reinterpret_cast<const std::byte*>(&poison))));
  }
}

TEST(DTypes, AnUnknownOneIsNotTakenForAnother) {
  EXPECT_EQ(from_dlpack({kDLFloat, 128, 1}), std::nullopt);
  EXPECT_EQ(from_dlpack({kDLFloat, 32, 4}), std::nullopt);
}

}  // namespace
}  // namespace sdpa
