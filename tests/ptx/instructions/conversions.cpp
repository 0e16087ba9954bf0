// cvt, between types, and cvta and mapa, between the spaces of addresses.
#include <algorithm>

#include "tests/ptx/instructions/lanewise.h"
#include "tests/ptx/instructions/numbers.h"

namespace sdpa::ptx {
namespace {

bool is_integer(Type type) {
  return type.kind == Type::Kind::signed_integer || type.kind == Type::Kind::unsigned_integer;
}

// Either register may be wider than its type.
Step decode_between_integers(Decoder& d) {
  const Type to_type = d.take_type();
  const Type from_type = d.take_type();
  if (!is_integer(to_type) || !is_integer(from_type)) Decoder::refuse();
  const Register to = d.any(0, to_type.bytes);
  const Register from = d.any(1, std::max(from_type.bytes, 2));
  return [=](Warp& warp, Mask lanes) {
    Lanes<U64> values = warp.registers.read_bits(from);
    for (U64& value : values) value = to_type.extend(from_type.extend(value));
    warp.registers.write_bits(to, values, lanes);
    return true;
  };
}

Step decode_integer_to_float(Decoder& d) {
  return with_integer(d.take_type(),
                      [&]<class T>(T) { return lanewise<float, T>(d, std::identity()); });
}

Step decode_saturation(Decoder& d) {
  return lanewise<float, float>(d, [](float x) { return x > 0 ? std::min(x, 1.0F) : 0.0F; });
}

template <Format From>
Step decode_widening(Decoder& d) {
  return lanewise<float, U16>(d, [](U16 x) { return widen(From, x); });
}

template <Format To>
Step decode_narrowing(Decoder& d) {
  return lanewise<U16, float>(d, [](float x) { return narrow(To, x); });
}

template <Format To>
Step decode_narrowing_pair(Decoder& d) {
  return lanewise<U32, float, float>(
      d, [](float high, float low) { return U32{narrow(To, high)} << 16 | narrow(To, low); });
}

template <U64 Change>
Step decode_cvta(Decoder& d) {
  return lanewise<U64, U64>(d, [](U64 address) { return address + Change; });
}

Step decode_mapa(Decoder& d) {
  return lanewise<U32, U32, U32>(
      d, [](U32 address, U32 rank) { return (address & kOffsetBits) | rank << kRankShift; });
}

}  // namespace

Decoders conversion_instructions() {
  return {{"cvt", decode_between_integers},
          {"cvt.rn.f32", decode_integer_to_float},
          {"cvt.sat.f32.f32", decode_saturation},
          {"cvt.f32.f16", decode_widening<Format::f16>},
          {"cvt.f32.bf16", decode_widening<Format::bf16>},
          {"cvt.rn.f16.f32", decode_narrowing<Format::f16>},
          {"cvt.rn.bf16.f32", decode_narrowing<Format::bf16>},
          {"cvt.rn.f16x2.f32", decode_narrowing_pair<Format::f16>},
          {"cvt.rn.bf16x2.f32", decode_narrowing_pair<Format::bf16>},
          {"cvta.global.u64", decode_cvta<0>},
          {"cvta.to.global.u64", decode_cvta<0>},
          {"cvta.shared.u64", decode_cvta<kSharedWindow>},
          {"cvta.to.shared.u64", decode_cvta<-kSharedWindow>},
          {"cvta.param.u64", decode_cvta<kParameterWindow>},
          {"mapa.shared::cluster.u32", decode_mapa}};
}

}  // namespace sdpa::ptx
