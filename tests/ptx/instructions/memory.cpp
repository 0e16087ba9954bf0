// Loads, stores and atomics. Each takes effect at once, so orderings and cache hints mean nothing.
#include "tests/ptx/instructions/lanewise.h"

namespace sdpa::ptx {
namespace {

enum class Space { generic = -1, global, shared, parameter };

// One lane's access is `count` values of `type`, and is aligned to their whole size.
struct Access {
  Space space;
  Type type;
  std::vector<Register> values;
  Address address;

  std::byte* place(Warp& warp, U64 at, bool writes) const {
    const std::size_t bytes = values.size() * type.bytes;
    Space in = space;
    if (in == Space::generic) {
      in = at >= kParameterWindow ? Space::parameter
           : at >= kSharedWindow  ? Space::shared
                                  : Space::global;
      at %= kSharedWindow;
    }
    Block& block = *warp.block;
    if (in == Space::global) return block.cluster->global_at(at, bytes, bytes);
    if (in == Space::shared) {
      return writes ? block.shared_to_write(at, bytes, warp) : block.shared_at(at, bytes, bytes);
    }
    require(!writes, "a store to a parameter");
    return block.cluster->parameter_at(at, bytes, bytes);
  }

  Lanes<std::byte*> places(Warp& warp, Mask lanes, bool writes) const {
    const Lanes<U64> addresses = address.in(warp);
    Lanes<std::byte*> found{};
    // Most loads are of parameters, where all lanes have one address.
    U64 differences = 0;
    for (const U64 at : addresses) differences |= at ^ addresses[0];
    if (differences == 0) {
      found.fill(place(warp, addresses[0], writes));
      return found;
    }
    each_lane(lanes, [&](int l) { found[l] = place(warp, addresses[l], writes); });
    return found;
  }
};

Access take_access(Decoder& d, int values, int address) {
  d.take("volatile");
  const auto space = static_cast<Space>(d.take_one_of({"global", "shared", "param"}));
  d.take_one_of({"nc", "ca", "cg", "cs"});
  const std::size_t count = 2 * (d.take_one_of({"v2", "v4"}) + 1);
  Access access{space, d.take_type(), {}, d.address(address)};
  require(d.parts(values) == std::max<std::size_t>(count, 1), "the wrong number of registers");
  for (std::size_t i = 0; i < d.parts(values); ++i) {
    access.values.push_back(d.any(values, std::max(access.type.bytes, 2), static_cast<int>(i)));
  }
  return access;
}

// Calls `body` with an unsigned value of the type's size.
Step with_element(Type type, const auto& body) {
  return type.bytes == 1 ? body(std::uint8_t{}) : with_bits(type, body);
}

Step decode_load(Decoder& d) {
  const Access access = take_access(d, 0, 1);
  return with_element(access.type, [&]<class T>(T) -> Step {
    return [access](Warp& warp, Mask lanes) {
      const Lanes<std::byte*> places = access.places(warp, lanes, false);
      for (std::size_t i = 0; i < access.values.size(); ++i) {
        Lanes<U64> values{};
        each_lane(lanes,
                  [&](int l) { std::memcpy(&values[l], places[l] + i * sizeof(T), sizeof(T)); });
        for (U64& value : values) value = access.type.extend(value);
        warp.registers.write_bits(access.values[i], values, lanes);
      }
      return true;
    };
  });
}

Step decode_store(Decoder& d) {
  const Access access = take_access(d, 1, 0);
  return with_element(access.type, [&]<class T>(T) -> Step {
    return [access](Warp& warp, Mask lanes) {
      const Lanes<std::byte*> places = access.places(warp, lanes, true);
      for (std::size_t i = 0; i < access.values.size(); ++i) {
        const Lanes<U64> values = warp.registers.read_bits(access.values[i]);
        each_lane(lanes,
                  [&](int l) { std::memcpy(places[l] + i * sizeof(T), &values[l], sizeof(T)); });
      }
      return true;
    };
  });
}

Step decode_increment(Decoder& d) {
  d.take("acq_rel.gpu");
  d.expect("global.inc.u32");
  const Access access{Space::global, {Type::Kind::bits, 4}, {d.exact<U32>(0)}, d.address(1)};
  return [access, limit = d.exact<U32>(2)](Warp& warp, Mask lanes) {
    const Lanes<std::byte*> places = access.places(warp, lanes, true);
    const Lanes<U32> last = warp.registers.read<U32>(limit);
    Lanes<U32> before{};
    each_lane(lanes, [&](int l) {
      U32& count = *reinterpret_cast<U32*>(places[l]);
      before[l] = std::exchange(count, count >= last[l] ? 0 : count + 1);
    });
    warp.registers.write(access.values[0], before, lanes);
    return true;
  };
}

}  // namespace

Decoders memory_instructions() {
  return {{"ld", decode_load}, {"st", decode_store}, {"atom", decode_increment}};
}

}  // namespace sdpa::ptx
