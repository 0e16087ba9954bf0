// Shuffles, votes and reductions, all over a whole warp.
#include <algorithm>

#include "tests/ptx/instructions/together.h"

namespace sdpa::ptx {
namespace {

// The last operand names the lanes that take part.
Step among_members(Decoder& d, auto perform) {
  const Register members = d.exact<Mask>(static_cast<int>(d.operands()) - 1);
  return in_whole_warp([=](Warp& warp) {
    require(uniform<Mask>(warp, members) == kAllLanes, "the interpreter takes only whole warps");
    perform(warp);
  });
}

Step decode_shuffle(Decoder& d) {
  const bool by_xor = d.take("bfly");
  if (!by_xor) d.expect("idx");
  d.expect("b32");
  const Register to = d.exact<U32>(0);
  const auto in_range = d.parts(0) > 1 ? std::optional(d.exact<Predicate>(0, 1)) : std::nullopt;
  return among_members(d, [=, from = d.exact<U32>(1), choice = d.exact<U32>(2),
                           limits = d.exact<U32>(3)](Warp& warp) {
    require(uniform<U32>(warp, limits) == kLanes - 1, "the interpreter's shuffles are 32 wide");
    const Lanes<U32> values = warp.registers.read<U32>(from);
    Lanes<U32> result = warp.registers.read<U32>(choice);
    each_lane(warp.alive, [&](int l) {
      const U32 source = (by_xor ? l ^ result[l] : result[l]) % kLanes;
      require((warp.alive >> source & 1) != 0, "a shuffle reads a lane that has exited");
      result[l] = values[source];
    });
    warp.registers.write(to, result);
    if (in_range) warp.registers.fill(*in_range, 1);
  });
}

Step decode_vote(Decoder& d) {
  enum Kind { any, all, ballot };
  const int kind = d.take_one_of({"any.pred", "all.pred", "ballot.b32"});
  if (kind < 0) Decoder::refuse();
  const Register to = kind == ballot ? d.exact<U32>(0) : d.exact<Predicate>(0);
  return among_members(d, [=, from = d.exact<Predicate>(1)](Warp& warp) {
    const Mask votes = warp.registers.where(from) & warp.alive;
    warp.registers.fill(to, kind == ballot ? votes
                            : kind == any  ? votes != 0
                                           : votes == warp.alive);
  });
}

template <class Wins>
Step decode_reduction(Decoder& d) {
  return among_members(d, [to = d.exact<int>(0), from = d.exact<int>(1)](Warp& warp) {
    const Lanes<int> values = warp.registers.read<int>(from);
    int best = values[std::countr_zero(warp.alive)];
    each_lane(warp.alive, [&](int l) { best = std::min(best, values[l], Wins()); });
    warp.registers.fill(to, best);
  });
}

// The manual does not say which lane is elected, so here it is not the first.
Step decode_election(Decoder& d) {
  return among_members(d, [lane = d.exact<U32>(0), elected = d.exact<Predicate>(0, 1)](Warp& warp) {
    const int last = std::bit_width(warp.alive) - 1;
    Lanes<Predicate> is_last{};
    is_last[last] = 1;
    warp.registers.fill(lane, last);
    warp.registers.write(elected, is_last);
  });
}

}  // namespace

Decoders warp_instructions() {
  return {{"bar.warp.sync", [](Decoder& d) { return among_members(d, [](Warp&) {}); }},
          {"shfl.sync", decode_shuffle},
          {"vote.sync", decode_vote},
          {"redux.sync.min.s32", decode_reduction<std::less<>>},
          {"redux.sync.max.s32", decode_reduction<std::greater<>>},
          {"elect.sync", decode_election}};
}

}  // namespace sdpa::ptx
