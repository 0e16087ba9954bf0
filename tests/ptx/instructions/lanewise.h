// Instructions in which each lane computes alone, from its own registers.
#pragma once

#include <tuple>
#include <type_traits>

#include "tests/ptx/decoder.h"

namespace sdpa::ptx {

using U16 = std::uint16_t;
using U32 = std::uint32_t;
using U64 = std::uint64_t;

// Operand 0, of type To, becomes `compute` of the others. Idle lanes compute too, and keep nothing.
template <class To, class... From>
Step lanewise(Decoder& decoder, auto compute) {
  require(decoder.operands() == 1 + sizeof...(From), "the wrong number of operands");
  return [&]<std::size_t... I>(std::index_sequence<I...>) -> Step {
    const Register to = decoder.exact<To>(0);
    const std::array from{decoder.exact<From>(1 + I)...};
    return [=](Warp& warp, Mask lanes) {
      const std::tuple values{warp.registers.read<From>(from[I])...};
      Lanes<To> result;
      for (int l = 0; l < kLanes; ++l) result[l] = static_cast<To>(compute(get<I>(values)[l]...));
      warp.registers.write(to, result, lanes);
      return true;
    };
  }(std::index_sequence_for<From...>{});
}

// These call `body` with a value of a C++ type. This one's is unsigned, and has the type's size.
Step with_bits(Type type, const auto& body) {
  if (type.kind == Type::Kind::predicate) return body(Predicate{});
  if (type.bytes == 2) return body(U16{});
  if (type.bytes == 4) return body(U32{});
  if (type.bytes == 8) return body(U64{});
  Decoder::refuse();
}

Step with_integer(Type type, const auto& body) {
  if (type.kind == Type::Kind::real || type.kind == Type::Kind::predicate) Decoder::refuse();
  return with_bits(type, [&]<class T>(T value) -> Step {
    if constexpr (sizeof(T) == 1) {
      Decoder::refuse();
    } else {
      return type.kind == Type::Kind::signed_integer ? body(std::make_signed_t<T>{}) : body(value);
    }
  });
}

}  // namespace sdpa::ptx
