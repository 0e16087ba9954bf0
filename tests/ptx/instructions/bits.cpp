// Moves, logic, shifts and the other instructions on bits.
#include <algorithm>

#include "tests/ptx/instructions/lanewise.h"

namespace sdpa::ptx {
namespace {

// A register in braces stands for one of the equal parts of the other, from its low end.
Step decode_packing(Decoder& d, Type type, int listed) {
  const int bytes = type.bytes / static_cast<int>(d.parts(listed));
  const Register whole = d.any(1 - listed, type.bytes);
  std::vector<Register> parts(d.parts(listed));
  for (std::size_t i = 0; i < parts.size(); ++i)
    parts[i] = d.any(listed, bytes, static_cast<int>(i));
  return [=](Warp& warp, Mask lanes) {
    Lanes<U64> bits = listed == 0 ? warp.registers.read_bits(whole) : Lanes<U64>{};
    for (std::size_t i = 0; i < parts.size(); ++i) {
      if (listed == 0) {
        warp.registers.write_bits(parts[i], bits, lanes);
        for (U64& rest : bits) rest >>= 8 * bytes;
      } else {
        const Lanes<U64> part = warp.registers.read_bits(parts[i]);
        for (int l = 0; l < kLanes; ++l) bits[l] |= part[l] << 8 * bytes * i;
      }
    }
    if (listed == 1) warp.registers.write_bits(whole, bits, lanes);
    return true;
  };
}

// An instruction of a warp takes a nanosecond.
Step decode_clock(Decoder& d) {
  return [to = d.exact<U64>(0)](Warp& warp, Mask lanes) {
    Lanes<U64> now;
    now.fill(warp.block->cluster->steps);
    warp.registers.write(to, now, lanes);
    return true;
  };
}

Step decode_mov(Decoder& d) {
  const Type type = d.take_type();
  if (d.name(1) == "%globaltimer") return decode_clock(d);
  if (d.parts(0) > 1 || d.parts(1) > 1) return decode_packing(d, type, d.parts(0) > 1 ? 0 : 1);
  return with_bits(type, [&]<class T>(T) { return lanewise<T, T>(d, std::identity()); });
}

Step decode_selp(Decoder& d) {
  return with_bits(d.take_type(), [&]<class T>(T) {
    return lanewise<T, T, T, Predicate>(d, [](T a, T b, Predicate p) { return p != 0 ? a : b; });
  });
}

template <class Operation>
Step decode_logic(Decoder& d) {
  return with_bits(d.take_type(), [&]<class T>(T) { return lanewise<T, T, T>(d, Operation()); });
}

Step decode_not(Decoder& d) {
  if (d.take("pred")) return lanewise<Predicate, Predicate>(d, std::logical_not());
  return with_bits(d.take_type(), [&]<class T>(T) { return lanewise<T, T>(d, std::bit_not()); });
}

template <class T>
constexpr U32 kWidth = 8 * sizeof(T);

// A shift by the width or more leaves zeros, or the sign.
Step decode_shl(Decoder& d) {
  return with_bits(d.take_type(), [&]<class T>(T) {
    return lanewise<T, T, U32>(d, [](T x, U32 by) { return by < kWidth<T> ? T(x << by) : T{0}; });
  });
}

Step decode_shr(Decoder& d) {
  return with_integer(d.take_type(), [&]<class T>(T) {
    return lanewise<T, T, U32>(d, [](T x, U32 by) {
      return by < kWidth<T> || std::is_signed_v<T> ? T(x >> std::min(by, kWidth<T> - 1)) : T{0};
    });
  });
}

Step decode_funnel_shift(Decoder& d) {
  const bool left = d.take("l");
  if (!left) d.expect("r");
  d.expect("wrap.b32");
  return lanewise<U32, U32, U32, U32>(d, [left](U64 low, U64 high, U32 by) {
    return (high << 32 | low) >> (left ? 32 - by % 32 : by % 32);
  });
}

U64 low_bits(U32 count) { return count < 64 ? (U64{1} << count) - 1 : ~U64{0}; }

Step decode_bfi(Decoder& d) {
  return with_bits(d.take_type(), [&]<class T>(T) {
    return lanewise<T, T, T, U32, U32>(d, [](U64 field, U64 into, U32 start, U32 length) {
      if (start % 256 >= kWidth<T>) return into;
      const U64 mask = low_bits(length % 256) << start % 256;
      return (into & ~mask) | (field << start % 256 & mask);
    });
  });
}

Step decode_bfe(Decoder& d) {
  const Type type = d.take_type();
  if (type.kind != Type::Kind::unsigned_integer) Decoder::refuse();
  return with_bits(type, [&]<class T>(T) {
    return lanewise<T, T, U32, U32>(d, [](U64 x, U32 start, U32 length) {
      return start % 256 < 64 ? x >> start % 256 & low_bits(length % 256) : 0;
    });
  });
}

// Each nibble of `selectors` picks a byte of the pair, and with its top bit that byte's sign.
U32 permuted(U64 low, U64 high, U32 selectors) {
  U32 result = 0;
  for (int i = 0; i < 4; ++i, selectors >>= 4) {
    const U32 byte = (high << 32 | low) >> 8 * (selectors & 7) & 0xff;
    result |= ((selectors & 8) != 0 ? (byte >> 7) * 0xff : byte) << 8 * i;
  }
  return result;
}

// Bit 4 a + 2 b + c of `table` is the result for those three bits.
U32 by_table(U32 a, U32 b, U32 c, U32 table) {
  U32 result = 0;
  for (int row = 0; row < 8; ++row) {
    if ((table >> row & 1) == 0) continue;
    result |= ((row & 4) != 0 ? a : ~a) & ((row & 2) != 0 ? b : ~b) & ((row & 1) != 0 ? c : ~c);
  }
  return result;
}

U32 reversed(U32 x) {
  U32 result = 0;
  for (int bit = 0; bit < 32; ++bit) result |= (x >> bit & 1) << (31 - bit);
  return result;
}

U32 shift_to_top(U32 x) { return x == 0 ? ~0U : std::countl_zero(x); }

template <auto Function>
Step decode_word_function(Decoder& d) {
  return lanewise<U32, U32>(d, [](U32 x) { return Function(x); });
}

}  // namespace

Decoders bit_instructions() {
  return {{"mov", decode_mov},
          {"selp", decode_selp},
          {"and", decode_logic<std::bit_and<>>},
          {"or", decode_logic<std::bit_or<>>},
          {"xor", decode_logic<std::bit_xor<>>},
          {"not", decode_not},
          {"shl", decode_shl},
          {"shr", decode_shr},
          {"shf", decode_funnel_shift},
          {"bfi", decode_bfi},
          {"bfe", decode_bfe},
          {"prmt.b32", [](Decoder& d) { return lanewise<U32, U32, U32, U32>(d, permuted); }},
          {"lop3.b32", [](Decoder& d) { return lanewise<U32, U32, U32, U32, U32>(d, by_table); }},
          {"brev.b32", decode_word_function<reversed>},
          {"bfind.shiftamt.u32", decode_word_function<shift_to_top>},
          {"clz.b32", decode_word_function<std::countl_zero<U32>>},
          {"popc.b32", decode_word_function<std::popcount<U32>>}};
}

}  // namespace sdpa::ptx
