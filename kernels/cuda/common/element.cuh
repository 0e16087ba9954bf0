// Conversions between float and the element types: float, Half and Bfloat.
#pragma once

#include <cstring>

#include "kernels/cuda/common/basics.cuh"

namespace sdpa::kernels::cuda {

template <class T>
inline constexpr DType kDTypeOf = DType::none;
template <>
inline constexpr DType kDTypeOf<float> = DType::fp32;
template <>
inline constexpr DType kDTypeOf<Half> = DType::fp16;
template <>
inline constexpr DType kDTypeOf<Bfloat> = DType::bf16;

template <class To, class From>
SDPA_DEVICE To bits_as(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), static_cast<const void*>(&from), sizeof to);
  return to;
}

SDPA_DEVICE float to_float(float x) { return x; }
SDPA_DEVICE float to_float(Half x) { return __half2float(x); }
SDPA_DEVICE float to_float(Bfloat x) { return __bfloat162float(x); }

template <class T>
SDPA_DEVICE T from_float(float x) {
  if constexpr (std::is_same_v<T, Half>) {
    return __float2half_rn(x);
  } else if constexpr (std::is_same_v<T, Bfloat>) {
    return __float2bfloat16_rn(x);
  } else {
    static_assert(std::is_same_v<T, float>);
    return x;
  }
}

// Two 16-bit elements in a word, `low` at the lower address.
template <class T>
SDPA_DEVICE std::uint32_t pack(float low, float high) {
  if constexpr (std::is_same_v<T, Half>) {
    return bits_as<std::uint32_t>(__floats2half2_rn(low, high));
  } else {
    static_assert(std::is_same_v<T, Bfloat>);
    return bits_as<std::uint32_t>(__floats2bfloat162_rn(low, high));
  }
}

// Two neighbouring elements, which load and store as one.
template <class T>
struct alignas(2 * sizeof(T)) Pair {
  T low, high;
};

// Calls `body` with a value of a 16-bit element type: `[&]<class T>(T) { ... }`.
template <class Body>
auto with_half_type(DType dtype, const Body& body) {
  if (dtype == DType::fp16) return body(Half{});
  if (dtype == DType::bf16) return body(Bfloat{});
  refuse_dtype(dtype);
}

// The same for any element type.
template <class Body>
auto with_element_type(DType dtype, const Body& body) {
  return dtype == DType::fp32 ? body(float{}) : with_half_type(dtype, body);
}

}  // namespace sdpa::kernels::cuda
