#include "tests/ptx/decoder.h"

#include <algorithm>

namespace sdpa::ptx {

Decoder::Decoder(const Statement& statement, Names& names)
    : statement_(statement), names_(names), rest_(statement.opcode) {}

bool Decoder::take(std::string_view modifiers) {
  const std::size_t size = modifiers.size();
  if (!rest_.starts_with(modifiers) || (rest_.size() > size && rest_[size] != '.')) return false;
  rest_.remove_prefix(std::min(size + 1, rest_.size()));
  return true;
}

void Decoder::expect(std::string_view modifiers) {
  if (!take(modifiers)) refuse();
}

int Decoder::take_one_of(std::initializer_list<std::string_view> choices) {
  const auto* found = std::ranges::find_if(choices, [&](auto choice) { return take(choice); });
  return found == choices.end() ? -1 : static_cast<int>(found - choices.begin());
}

std::string Decoder::take_next() {
  std::string next(rest_.substr(0, rest_.find('.')));
  take(next);
  return next;
}

Type Decoder::take_type() {
  using enum Type::Kind;
  if (take("pred")) return {predicate, sizeof(Predicate)};
  if (take("f32")) return {real, sizeof(float)};
  for (const auto& [letter, kind] :
       {std::pair{"b", bits}, {"u", unsigned_integer}, {"s", signed_integer}}) {
    for (const int bytes : {1, 2, 4, 8}) {
      if (take(letter + std::to_string(8 * bytes))) return {kind, bytes};
    }
  }
  refuse();
}

void Decoder::finish() const {
  if (!rest_.empty()) refuse();
}

void Decoder::refuse() { throw Fault("the interpreter does not know this instruction"); }

Register Decoder::any(int operand, int bytes, int part) {
  const Operand& given = statement_.operands.at(operand);
  require(given.offset == 0, "only an address may have an offset");
  const Register found = names_.find(given.names.at(part), statement_.scope, bytes);
  require(found.bytes >= bytes, "an operand is too small");
  return found;
}

Address Decoder::address(int operand) {
  return {names_.find(name(operand), statement_.scope, 8), statement_.operands.at(operand).offset};
}

}  // namespace sdpa::ptx
