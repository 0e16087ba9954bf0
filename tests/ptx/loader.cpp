// From a kernel's text to its instructions.
#include <fmt/core.h>

#include "tests/ptx/decoder.h"

namespace sdpa::ptx {
namespace {

Decoders all_decoders() {
  Decoders all;
  for (const auto family : {arithmetic_instructions, barrier_instructions, bit_instructions,
                            conversion_instructions, copy_instructions, matrix_instructions,
                            memory_instructions, warp_instructions, wgmma_instructions}) {
    all.merge(family());
  }
  return all;
}

// The longest start of the opcode that has a decoder wins.
Step decode_step(Decoder& decoder, std::string_view opcode) {
  static const Decoders decoders = all_decoders();
  for (;; opcode = opcode.substr(0, opcode.rfind('.'))) {
    if (const auto found = decoders.find(opcode); found != decoders.end()) {
      decoder.expect(opcode);
      return found->second(decoder);
    }
    if (opcode.find('.') == std::string::npos) Decoder::refuse();
  }
}

void decode(const Statement& statement, Names& names, Instruction& instruction) {
  if (!statement.guard.empty()) {
    instruction.guard = names.find(statement.guard, statement.scope, sizeof(Predicate));
  }
  Decoder decoder(statement, names);
  if (decoder.take("bra")) {
    decoder.take("uni");
    instruction.flow = Instruction::Flow::branch;
    instruction.target = names.label(decoder.name(0), statement.scope);
  } else if (decoder.take("ret") || decoder.take("exit")) {
    instruction.flow = Instruction::Flow::exit;
  } else {
    instruction.step = decode_step(decoder, statement.opcode);
  }
  decoder.finish();
}

}  // namespace

Kernel load_kernel(std::string_view module, const std::string& name) {
  const Entry entry = parse_entry(module, name);
  Kernel kernel{.most_threads = entry.most_threads};
  Names names(entry, kernel);
  for (const Statement& statement : entry.statements) {
    Instruction instruction{.negated = statement.negated, .description = statement.opcode};
    if (!statement.origin.empty()) instruction.description += " (" + statement.origin + ")";
    try {
      decode(statement, names, instruction);
    } catch (const std::exception& error) {
      throw Fault(fmt::format("{}: {}", error.what(), instruction.description));
    }
    kernel.code.push_back(std::move(instruction));
  }
  return kernel;
}

}  // namespace sdpa::ptx
