#include <gmock/gmock.h>

#include <cmath>

#include "bench/tensor/quantisation.h"

namespace sdpa {
namespace {

using testing::ElementsAre;

std::vector<double> rounded(DType dtype, std::vector<double> values) {
  std::vector<std::byte> bytes(values.size());
  store(dtype, values.data(), std::ssize(values), bytes.data());
  load(dtype, bytes.data(), std::ssize(values), values.data());
  return values;
}

TEST(Codes, EveryFiniteByteSurvivesARoundTrip) {
  for (const DType dtype : quantised_dtypes()) {
    int finite = 0;
    for (int bits = 0; bits < 256; ++bits) {
      const auto byte = static_cast<std::byte>(bits);
      std::array<double, 2> values{};
      load(dtype, &byte, values_per_element(dtype), values.data());
      if (!std::isfinite(values[0])) continue;
      ++finite;
      std::byte again{};
      store(dtype, values.data(), values_per_element(dtype), &again);
      ASSERT_EQ(again, byte) << name_of(dtype);
    }
    EXPECT_EQ(finite, dtype == DType::fp8_e4m3 ? 254 : dtype == DType::fp8_e5m2 ? 248 : 256);
    EXPECT_EQ(from_dlpack(traits_of(dtype).dlpack), dtype);
  }
}

TEST(Codes, RoundToEvenAndSaturate) {
  EXPECT_THAT(rounded(DType::int8, {0.5, 1.5, -2.5, 127.5, -129, 1e30, -1e30, -HUGE_VAL}),
              ElementsAre(0, 2, -2, 127, -128, 127, -128, -128));
  EXPECT_THAT(rounded(DType::int4, {6.5, 7.5, -7.5, -9}), ElementsAre(6, 7, -8, -8));
  EXPECT_THAT(rounded(DType::fp8_e4m3, {17, 19, 0x1p-10, 0x1.8p-9, 470, -HUGE_VAL}),
              ElementsAre(16, 20, 0, 0x1p-8, 448, -448));
  EXPECT_THAT(rounded(DType::fp8_e5m2, {9, 11, 0x1p-17, 61440, std::nan("")}),
              ElementsAre(8, 12, 0, 57344, testing::IsNan()));
}

TEST(Codes, TheFirstOfTwoNibblesIsTheLowOne) {
  const std::array<double, 2> values{-1, 2};
  std::byte byte{};
  store(DType::int4, values.data(), 2, &byte);
  EXPECT_EQ(byte, std::byte{0x2f});
}

TEST(Scales, ComeFromTheLargestFiniteValue) {
  EXPECT_EQ(extreme_of(std::array{1.0, -3.0, std::nan(""), HUGE_VAL, 2.0}), -3);
  EXPECT_EQ(scale_for(-3.5, 7), 0.5);
  EXPECT_EQ(scale_for(0, 7), 1);
  EXPECT_GT(scale_for(1e-44, 57344), 0);
  EXPECT_EQ(raised_to_fp16(1 + 0x1p-20), 1 + 0x1p-10);
  EXPECT_EQ(raised_to_fp16(1e-30), 0x1p-24);
}

}  // namespace
}  // namespace sdpa
