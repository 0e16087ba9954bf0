// An interpreter of PTX: the kernels as nvcc compiled them, run on the CPU.
//
// A launch runs to its end inside the call, one cluster at a time. Clusters, the turns of warps and
// the landings of TMA loads come in a seeded random order. Whatever an asynchronous copy is yet to
// write is NaN, as is shared memory at the start. docs/interpreter.md says what that finds.
#pragma once

#include <optional>
#include <random>
#include <string>
#include <string_view>

#include "tests/ptx/machine.h"

namespace sdpa::ptx {

// Performs an instruction in the lanes given, or returns false where they must wait.
using Step = std::function<bool(Warp&, Mask)>;

struct Instruction {
  enum class Flow { step, branch, exit };
  Flow flow = Flow::step;
  std::optional<Register> guard;
  bool negated = false;
  int target = 0;
  Step step;
  std::string description;
};

// A register that each warp of each block starts with a value of its own in.
struct Special {
  enum class Kind { thread, lane, block, threads, blocks, shared_address };
  Kind kind;
  Register place;
  std::uint32_t offset = 0;  // of a shared address
};

struct Parameter {
  std::size_t offset, bytes;
};

struct Kernel {
  std::vector<Instruction> code;
  Registers registers;  // with the constants in place
  std::vector<Special> specials;
  std::vector<Parameter> parameters;
  int most_threads = 0;
  std::uint32_t dynamic_shared_base = 0;  // the static variables lie before it
};

// Throws Fault for any instruction or modifier that it does not know.
Kernel load_kernel(std::string_view module, const std::string& name);

// Grids and blocks have one axis.
struct Launch {
  unsigned blocks = 1;
  unsigned threads = kLanes;
  unsigned cluster = 1;
  std::size_t shared_bytes = 0;
};

// The bytes of the parameters, from a pointer to each.
std::vector<std::byte> pack_arguments(const Kernel& kernel, void* const* arguments);

// Returns how many instructions the warps performed. Throws Fault, which names the instruction.
std::uint64_t run(const Kernel& kernel, const Launch& launch, std::vector<std::byte> parameters,
                  const Allocations& allocations, std::mt19937& random);

}  // namespace sdpa::ptx
