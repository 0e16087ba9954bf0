// Takes one statement apart. A modifier that nobody takes is an error, so none is ignored unseen.
#pragma once

#include <initializer_list>

#include "tests/ptx/names.h"

namespace sdpa::ptx {

struct Address {
  Register base;
  std::int64_t offset;

  Lanes<std::uint64_t> in(const Warp& warp) const {
    Lanes<std::uint64_t> addresses = warp.registers.read_bits(base);
    const std::uint64_t kept = base.bytes == 4 ? 0xffffffff : ~std::uint64_t{0};
    for (std::uint64_t& address : addresses) address = (address + offset) & kept;
    return addresses;
  }
};

struct Type {
  enum class Kind { predicate, bits, unsigned_integer, signed_integer, real };
  Kind kind;
  int bytes;

  // Widens a value to 64 bits, whatever lay above it.
  std::uint64_t extend(std::uint64_t value) const {
    const int spare = 64 - 8 * bytes;
    if (kind != Kind::signed_integer) return value << spare >> spare;
    return static_cast<std::int64_t>(value << spare) >> spare;
  }
};

class Decoder {
 public:
  Decoder(const Statement& statement, Names& names);

  // Modifiers are taken from the front. `modifiers` may be several, with dots between them.
  bool take(std::string_view modifiers);
  void expect(std::string_view modifiers);
  // The place of the one that was taken, or -1.
  int take_one_of(std::initializer_list<std::string_view> choices);
  std::string take_next();
  // Of the integers, the predicates and f32.
  Type take_type();
  // Throws unless every modifier was taken.
  void finish() const;
  [[noreturn]] static void refuse();

  std::size_t operands() const { return statement_.operands.size(); }
  std::size_t parts(int operand) const { return statement_.operands.at(operand).names.size(); }
  // A register of at least `bytes`.
  Register any(int operand, int bytes, int part = 0);
  template <class T>
  Register exact(int operand, int part = 0) {
    const Register found = any(operand, sizeof(T), part);
    require(found.bytes == sizeof(T), "an operand has the wrong size");
    return found;
  }
  template <class T>
  std::vector<Register> list(int operand, std::size_t count) {
    require(parts(operand) == count, "an operand has the wrong number of registers");
    std::vector<Register> found(count);
    for (std::size_t i = 0; i < count; ++i) found[i] = exact<T>(operand, static_cast<int>(i));
    return found;
  }
  Address address(int operand);
  int constant(int operand) const { return std::stoi(name(operand), nullptr, 0); }
  const std::string& name(int operand) const { return statement_.operands.at(operand).names[0]; }

 private:
  const Statement& statement_;
  Names& names_;
  std::string_view rest_;
};

// Each family of instructions lists a decoder under the start of each opcode.
using Decoders = std::map<std::string, Step (*)(Decoder&), std::less<>>;
Decoders arithmetic_instructions();
Decoders barrier_instructions();
Decoders bit_instructions();
Decoders conversion_instructions();
Decoders copy_instructions();
Decoders matrix_instructions();
Decoders memory_instructions();
Decoders warp_instructions();
Decoders wgmma_instructions();

}  // namespace sdpa::ptx
