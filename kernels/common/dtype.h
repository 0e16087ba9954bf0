// The element types that our backends know. Each backend lists those that it takes.
//
// A choice by dtype names every type that it handles, and ends in refuse_dtype. Device code and hot
// loops have no such last branch: a static_assert holds their backend's list to what they handle.
#pragma once

#include <sdpa_bench/backend.h>

#include <cstdint>
#include <initializer_list>
#include <string>

#include "kernels/common/refusal.h"

namespace sdpa::kernels {

// An element of int4 is a byte, and holds two values.
enum class DType : std::uint8_t { none, fp32, fp16, bf16, boolean, int32, int8, int4, e4m3, e5m2 };

struct DTypeRow {
  DType dtype;
  const char* name;
  DLDataType dlpack;
};

inline constexpr DTypeRow kDTypeTable[] = {
    {DType::fp32, "fp32", {kDLFloat, 32, 1}},
    {DType::fp16, "fp16", {kDLFloat, 16, 1}},
    {DType::bf16, "bf16", {kDLBfloat, 16, 1}},
    {DType::boolean, "bool", {SDPA_DL_BOOL, 8, 1}},
    {DType::int32, "int32", {kDLInt, 32, 1}},
    {DType::int8, "int8", {kDLInt, 8, 1}},
    {DType::int4, "int4", {kDLInt, 4, 2}},
    {DType::e4m3, "fp8_e4m3", {SDPA_DL_FP8_E4M3, 8, 1}},
    {DType::e5m2, "fp8_e5m2", {SDPA_DL_FP8_E5M2, 8, 1}},
};

// In bytes. Hot loops call it, so it does not search the table, which it must agree with.
constexpr int size_of(DType dtype) {
  if (dtype == DType::fp16 || dtype == DType::bf16) return 2;
  return dtype == DType::fp32 || dtype == DType::int32 || dtype == DType::none ? 4 : 1;
}

constexpr bool sizes_agree() {
  for (const DTypeRow& row : kDTypeTable) {
    if (8 * size_of(row.dtype) != row.dlpack.bits * row.dlpack.lanes) return false;
  }
  return true;
}
static_assert(sizes_agree(), "size_of lacks a type of kDTypeTable");

inline std::string name_of(DType dtype) {
  for (const DTypeRow& row : kDTypeTable) {
    if (row.dtype == dtype) return row.name;
  }
  return "none";
}

[[noreturn]] inline void refuse_dtype(DType dtype) {
  throw Refusal("it has no code for " + name_of(dtype));
}

class DTypeSet {
 public:
  constexpr DTypeSet() = default;
  constexpr DTypeSet(std::initializer_list<DType> dtypes) {
    for (const DType dtype : dtypes) bits_ |= std::uint64_t{1} << static_cast<int>(dtype);
  }

  constexpr bool includes(DTypeSet other) const { return (other.bits_ & ~bits_) == 0; }
  constexpr bool has(DType dtype) const { return includes({dtype}); }
  constexpr DTypeSet without(DType dtype) const {
    DTypeSet rest = *this;
    rest.bits_ &= ~DTypeSet{dtype}.bits_;
    return rest;
  }

 private:
  std::uint64_t bits_ = 0;
};

}  // namespace sdpa::kernels
