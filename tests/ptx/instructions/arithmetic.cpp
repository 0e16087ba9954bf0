// Arithmetic and comparisons, of integers, of f32 and of pairs of bf16.
#include <algorithm>

#include "tests/ptx/instructions/lanewise.h"
#include "tests/ptx/instructions/numbers.h"

namespace sdpa::ptx {
namespace {

// Integers wrap, so signed ones are computed as unsigned, and short ones are not promoted to int.
template <class T>
using Wrapping = std::conditional_t<sizeof(T) == 8, U64, U32>;

template <class T>
using Wide = std::conditional_t<sizeof(T) == 2, U32, U64>;

template <class Operation>
Step decode_sum_or_difference(Decoder& d) {
  d.take("rn");
  const Type type = d.take_type();
  if (type.kind == Type::Kind::real) return lanewise<float, float, float>(d, Operation());
  return with_bits(type, [&]<class T>(T) { return lanewise<T, T, T>(d, Operation()); });
}

// mul, and with `Adds` mad, of integers.
template <bool Adds>
Step decode_integer_product(Decoder& d, int part) {
  const auto finish = [&]<class To, class T>(To, T, auto multiply) {
    if constexpr (Adds) {
      return lanewise<To, T, T, To>(d, [=](T a, T b, To c) { return multiply(a, b) + c; });
    } else {
      return lanewise<To, T, T>(d, multiply);
    }
  };
  return with_integer(d.take_type(), [&]<class T>(T value) {
    using Whole = std::conditional_t<sizeof(T) == 8, unsigned __int128, U64>;
    const std::make_unsigned_t<T> bits{};
    if (part == 0) return finish(bits, value, [](Wrapping<T> a, Wrapping<T> b) { return a * b; });
    if (part == 1)
      return finish(bits, value, [](Whole a, Whole b) { return a * b >> 8 * sizeof(T); });
    return finish(Wide<T>{}, value, [](Wide<T> a, Wide<T> b) { return a * b; });
  });
}

Step decode_mul(Decoder& d) {
  const int part = d.take_one_of({"lo", "hi", "wide"});
  if (part >= 0) return decode_integer_product<false>(d, part);
  d.take("rn");
  d.expect("f32");
  return lanewise<float, float, float>(d, std::multiplies());
}

Step decode_mad(Decoder& d) {
  const int part = d.take_one_of({"lo", "hi", "wide"});
  if (part < 0) Decoder::refuse();
  return decode_integer_product<true>(d, part);
}

// With one rounding. Rounded to odd first, a float keeps all that the second rounding needs.
U16 bf16_fma(U16 a, U16 b, U16 c) {
  const double exact =
      double{widen(Format::bf16, a)} * widen(Format::bf16, b) + widen(Format::bf16, c);
  const float kept = rounded_to_zero(exact);
  const U32 sticky = std::isfinite(kept) && kept != exact ? 1 : 0;
  return narrow(Format::bf16, std::bit_cast<float>(std::bit_cast<U32>(kept) | sticky));
}

Step decode_fma(Decoder& d) {
  if (d.take("rn.bf16x2")) {
    return lanewise<U32, U32, U32, U32>(d, [](U32 a, U32 b, U32 c) {
      return U32{bf16_fma(a >> 16, b >> 16, c >> 16)} << 16 | bf16_fma(a, b, c);
    });
  }
  if (d.take("rm.f32")) {
    return lanewise<float, float, float, float>(
        d, [](double a, double b, double c) { return rounded_down(a * b + c); });
  }
  d.expect("rn.f32");
  return lanewise<float, float, float, float>(
      d, [](float a, float b, float c) { return std::fma(a, b, c); });
}

// A GPU does not trap on a divisor of 0, and an idle lane may hold one.
template <bool Remainder>
Step decode_division(Decoder& d) {
  if (!Remainder && d.take("rn.f32")) return lanewise<float, float, float>(d, std::divides());
  return with_integer(d.take_type(), [&]<class T>(T) {
    return lanewise<T, T, T>(d, [](T a, T b) -> T {
      if (b == 0) return -1;
      if (std::is_signed_v<T> && b == T(-1)) return Remainder ? 0 : -Wrapping<T>(a);
      return Remainder ? a % b : a / b;
    });
  });
}

// NaN loses to any number.
template <class Wins>
Step decode_extreme(Decoder& d) {
  if (d.take("f32")) {
    return lanewise<float, float, float>(
        d, [](float a, float b) { return Wins()(a, b) || std::isnan(b) ? a : b; });
  }
  return with_integer(d.take_type(), [&]<class T>(T) {
    return lanewise<T, T, T>(d, [](T a, T b) { return Wins()(a, b) ? a : b; });
  });
}

Step decode_abs(Decoder& d) {
  if (d.take("f32")) return lanewise<float, float>(d, [](float x) { return std::abs(x); });
  return with_integer(d.take_type(), [&]<class T>(T) {
    return lanewise<T, T>(d, [](T x) { return x > 0 ? Wrapping<T>(x) : -Wrapping<T>(x); });
  });
}

Step decode_neg(Decoder& d) {
  if (d.take("f32")) return lanewise<float, float>(d, std::negate());
  return with_bits(d.take_type(), [&]<class T>(T) { return lanewise<T, T>(d, std::negate()); });
}

// The outcomes of comparing two numbers, as bits.
constexpr int kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8;

Step decode_setp(Decoder& d) {
  // Each is at the place whose bits are the outcomes that make it true.
  const int holds = 1 + d.take_one_of({"lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu",
                                       "equ", "leu", "gtu", "neu", "geu"});
  if (holds == 0 || d.parts(0) != 1) Decoder::refuse();
  const auto compare = [&]<class T>(T) {
    return lanewise<Predicate, T, T>(d, [holds](T a, T b) {
      const int outcome = a < b ? kLess : a == b ? kEqual : a > b ? kGreater : kUnordered;
      return (outcome & holds) != 0;
    });
  };
  return d.take("f32") ? compare(float{}) : with_integer(d.take_type(), compare);
}

// `ulps` floats from the nearest to `exact`, on the side where `exact` lies, which is as good as
// random. A result that a float holds exactly stays, as do 0 and infinity.
float approximation(double exact, int ulps) {
  const auto nearest = static_cast<float>(exact);
  if (nearest == exact || !std::isnormal(nearest)) return nearest;
  const int step = std::abs(exact) > std::abs(nearest) ? ulps : -ulps;
  const auto off = std::bit_cast<float>(std::bit_cast<U32>(nearest) + step);
  return std::isfinite(off) ? off : nearest;
}

// With .approx, a result has the whole error that the manual allows: `Ulps`.
template <double (*Function)(double), int Ulps>
Step decode_function(Decoder& d) {
  const int rounding = d.take_one_of({"approx", "rn"});
  if (rounding < 0) Decoder::refuse();
  const bool flushes = d.take("ftz");
  d.expect("f32");
  return lanewise<float, float>(d, [flushes, ulps = rounding == 0 ? Ulps : 0](float x) {
    const double argument = flushes ? flushed(x) : x;
    const float result = approximation(Function(argument), ulps);
    return flushes ? flushed(result) : result;
  });
}

double reciprocal(double x) { return 1 / x; }

}  // namespace

Decoders arithmetic_instructions() {
  return {{"add", decode_sum_or_difference<std::plus<>>},
          {"sub", decode_sum_or_difference<std::minus<>>},
          {"mul", decode_mul},
          {"mad", decode_mad},
          {"fma", decode_fma},
          {"div", decode_division<false>},
          {"rem", decode_division<true>},
          {"min", decode_extreme<std::less<>>},
          {"max", decode_extreme<std::greater<>>},
          {"abs", decode_abs},
          {"neg", decode_neg},
          {"setp", decode_setp},
          {"ex2", decode_function<exp2, 2>},
          {"lg2", decode_function<log2, 2>},
          {"sqrt", decode_function<sqrt, 1>},
          {"rcp", decode_function<reciprocal, 1>},
          {"copysign.f32", [](Decoder& d) {
             return lanewise<float, float, float>(
                 d, [](float sign, float size) { return std::copysign(size, sign); });
           }}};
}

}  // namespace sdpa::ptx
