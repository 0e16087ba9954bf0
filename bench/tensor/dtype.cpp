#include "bench/tensor/dtype.h"

#include <sdpa_bench/backend.h>

#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "bench/base/enum_table.h"
#include "bench/tensor/codes.h"
#include "bench/tensor/half.h"

namespace sdpa {
namespace {

template <class To, class From>
To cast(From value) {
  return static_cast<To>(value);
}

// `kConvert` makes a double of the stored element, or in `store_as` the reverse.
template <class Stored, auto kConvert = cast<double, Stored>>
void load_as(const std::byte* from, std::int64_t count, double* to) {
  for (std::int64_t i = 0; i < count; ++i) {
    Stored element;
    std::memcpy(&element, from + i * sizeof element, sizeof element);
    to[i] = kConvert(element);
  }
}

template <class Stored, auto kConvert = cast<Stored, double>>
void store_as(const double* from, std::int64_t count, std::byte* to) {
  for (std::int64_t i = 0; i < count; ++i) {
    const Stored element = kConvert(from[i]);
    std::memcpy(to + i * sizeof element, &element, sizeof element);
  }
}

bool is_nonzero(double value) { return value != 0; }

float widen_bf16(std::uint32_t bits) { return std::bit_cast<float>(bits << 16); }

std::uint16_t round_to_bf16(double value) {
  if (std::isnan(value)) return 0x7fc0;
  const auto bits = std::bit_cast<std::uint32_t>(static_cast<float>(value));
  return (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

// By a table, since converting a Binary16 is a library call on most processors.
void load_fp16(const std::byte* from, std::int64_t count, double* to) {
  static const std::vector<float> table = [] {
    std::vector<float> values(1 << 16);
    for (std::size_t bits = 0; bits < values.size(); ++bits) {
      values[bits] = std::bit_cast<Binary16>(static_cast<std::uint16_t>(bits));
    }
    return values;
  }();
  load_as<std::uint16_t, [](std::uint16_t bits) { return table[bits]; }>(from, count, to);
}

template <class Fp8>
void load_fp8(const std::byte* from, std::int64_t count, double* to) {
  static const std::array<double, 256> table = [] {
    std::array<double, 256> values{};
    for (std::size_t code = 0; code < values.size(); ++code) values.at(code) = Fp8::widen(code);
    return values;
  }();
  load_as<std::uint8_t, [](std::uint8_t code) { return table[code]; }>(from, count, to);
}

void load_int4(const std::byte* from, std::int64_t count, double* to) {
  for (std::int64_t i = 0; i < count / 2; ++i) {
    to[2 * i] = static_cast<std::int8_t>(from[i] << 4) >> 4;
    to[2 * i + 1] = static_cast<std::int8_t>(from[i]) >> 4;
  }
}

void store_int4(const double* from, std::int64_t count, std::byte* to) {
  const auto half = [&](std::int64_t i) {
    return static_cast<std::byte>(round_to_integer<4>(from[i]) & 15);
  };
  for (std::int64_t i = 0; i < count / 2; ++i) to[i] = half(2 * i) | half(2 * i + 1) << 4;
}

// Kernels keep fp16's subnormals, and may flush those of the wider ranges.
// clang-format off
constexpr auto kDTypes = std::to_array<DTypeTraits>({
    {DType::bf16, "bf16", "bfloat16", "BF16", {kDLBfloat, 16, 1},
     FloatFormat{0x1p-8, -0x1.fep127, 0x1p-126, 0x7f80},
     load_as<std::uint16_t, widen_bf16>, store_as<std::uint16_t, round_to_bf16>},
    {DType::fp16, "fp16", "float16 half f16", "F16", {kDLFloat, 16, 1},
     FloatFormat{0x1p-11, -65504, 0x1p-25, 0x7c00},
     load_fp16, store_as<Binary16>},
    {DType::fp32, "fp32", "float32 float f32", "F32", {kDLFloat, 32, 1},
     FloatFormat{0x1p-24, -0x1.fffffep127, 0x1p-126, 0x7f800000},
     load_as<float>, store_as<float>},
    {DType::boolean, "bool", "", "BOOL", {SDPA_DL_BOOL, 8, 1}, std::nullopt,
     load_as<std::uint8_t, is_nonzero>, store_as<bool, is_nonzero>},
    {DType::int32, "int32", "", "I32", {kDLInt, 32, 1}, std::nullopt,
     load_as<std::int32_t>, store_as<std::int32_t>},
    {DType::int8, "int8", "i8", "I8", {kDLInt, 8, 1}, std::nullopt,
     load_as<std::int8_t>, store_as<std::int8_t, round_to_integer<8>>, CodeRange{-128, 127, false}},
    {DType::int4, "int4", "i4", "U8", {kDLInt, 4, 2}, std::nullopt,
     load_int4, store_int4, CodeRange{-8, 7, false}},
    {DType::fp8_e4m3, "fp8_e4m3", "float8_e4m3fn fp8_e4m3fn float8_e4m3 e4m3 fp8", "F8_E4M3",
     {SDPA_DL_FP8_E4M3, 8, 1}, std::nullopt, load_fp8<E4m3>, store_as<std::uint8_t, E4m3::round>,
     CodeRange{-E4m3::kHighest, E4m3::kHighest, true}},
    {DType::fp8_e5m2, "fp8_e5m2", "float8_e5m2 e5m2", "F8_E5M2",
     {SDPA_DL_FP8_E5M2, 8, 1}, std::nullopt, load_fp8<E5m2>, store_as<std::uint8_t, E5m2::round>,
     CodeRange{-E5m2::kHighest, E5m2::kHighest, true}},
});
// clang-format on

}  // namespace

std::span<const DTypeTraits> dtypes() { return kDTypes; }

const DTypeTraits& traits_of(DType dtype) { return row_for(dtype, kDTypes); }

std::vector<DType> floating_dtypes() {
  std::vector<DType> all;
  for (const DTypeTraits& traits : kDTypes) {
    if (traits.floating) all.push_back(traits.value);
  }
  return all;
}

std::vector<DType> quantised_dtypes() {
  std::vector<DType> all;
  for (const DTypeTraits& traits : kDTypes) {
    if (traits.codes) all.push_back(traits.value);
  }
  return all;
}

std::optional<DType> from_dlpack(DLDataType type) {
  for (const DTypeTraits& traits : kDTypes) {
    const DLDataType known = traits.dlpack;
    if (known.code == type.code && known.bits == type.bits && known.lanes == type.lanes)
      return traits.value;
  }
  return std::nullopt;
}

double load(DType dtype, const std::byte* from) {
  double value = 0;
  load(dtype, from, 1, &value);
  return value;
}

}  // namespace sdpa
