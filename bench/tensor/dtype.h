// Element types. All that the harness knows of one is its row in dtype.cpp.
#pragma once

#include <dlpack/dlpack.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <stdexcept>
#include <string_view>
#include <vector>

namespace sdpa {

// An element of int4 is a byte that holds two values, the first in its low half.
enum class DType : std::uint8_t {
  bf16,
  fp16,
  fp32,
  boolean,
  int32,
  int8,
  int4,
  fp8_e4m3,
  fp8_e5m2
};

struct FloatFormat {
  double unit_roundoff;           // the largest relative error of one rounding
  double lowest;                  // the most negative finite value
  double underflow;               // the absolute error of a value that is too small to be normal
  std::uint64_t non_finite_bits;  // all are set in an infinity or a NaN, and in nothing else
};

// Of a type whose values are codes, which a scale makes into numbers. Storing saturates to it.
struct CodeRange {
  double lowest;
  double highest;
  bool has_nan;
};

struct DTypeTraits {
  DType value;
  std::string_view name;
  std::string_view other_names;  // that a config may use, with spaces between them
  std::string_view safetensors_name;
  DLDataType dlpack;
  std::optional<FloatFormat> floating;
  void (*load)(const std::byte* from, std::int64_t count, double* to);
  void (*store)(const double* from, std::int64_t count, std::byte* to);
  std::optional<CodeRange> codes;
};

std::span<const DTypeTraits> dtypes();
const DTypeTraits& traits_of(DType dtype);
// Those that an output can have, and those that need a scale.
std::vector<DType> floating_dtypes();
std::vector<DType> quantised_dtypes();

inline std::string_view name_of(DType dtype) { return traits_of(dtype).name; }
inline int values_per_element(DType dtype) { return traits_of(dtype).dlpack.lanes; }
inline int size_of(DType dtype) {
  return traits_of(dtype).dlpack.bits * values_per_element(dtype) / 8;
}
inline bool is_quantised(DType dtype) { return traits_of(dtype).codes.has_value(); }
inline bool is_integer(DType dtype) { return traits_of(dtype).dlpack.code == kDLInt; }
inline bool is_floating(DType dtype) { return traits_of(dtype).floating.has_value(); }
// These throw for a type that is not floating.
inline FloatFormat format_of(DType dtype) { return traits_of(dtype).floating.value(); }
inline double unit_roundoff(DType dtype) { return format_of(dtype).unit_roundoff; }
inline double lowest_value(DType dtype) { return format_of(dtype).lowest; }

std::optional<DType> from_dlpack(DLDataType type);

// Convert `count` neighbouring values, which fill whole elements. Storing rounds to nearest, ties
// to even.
inline void load(DType dtype, const std::byte* from, std::int64_t count, double* to) {
  traits_of(dtype).load(from, count, to);
}
inline void store(DType dtype, const double* from, std::int64_t count, std::byte* to) {
  traits_of(dtype).store(from, count, to);
}

double load(DType dtype, const std::byte* from);
inline void store(DType dtype, double value, std::byte* to) { store(dtype, &value, 1, to); }

// Calls `visit` with a zero of the unsigned integer type that is as wide as an element.
template <class Visit>
auto with_bits_of(DType dtype, Visit visit) {
  const int size = size_of(dtype);
  if (size == 1) return visit(std::uint8_t{});
  if (size == 2) return visit(std::uint16_t{});
  if (size == 4) return visit(std::uint32_t{});
  if (size == 8) return visit(std::uint64_t{});
  throw std::logic_error("no integer is as wide as this type");
}

}  // namespace sdpa
