// One kernel of a PTX module, as its text has it.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace sdpa::ptx {

// `{a, b}`, `a|b` and `[a, {b, c}]` are all lists of names. `[a+8]` has an offset.
struct Operand {
  std::vector<std::string> names;
  std::int64_t offset = 0;
};

struct Statement {
  std::string guard;  // a predicate, or empty
  bool negated = false;
  std::string opcode;  // with its modifiers
  std::vector<Operand> operands;
  int scope = 0;
  std::string origin;  // FILE:LINE of the CUDA source, where the PTX says
};

// A pair of braces.
struct Scope {
  int parent = -1;
  std::map<std::string, int> register_bytes;  // `%r<9>` is listed as `%r`; a predicate has 1
  std::map<std::string, int> labels;          // to the index of a statement
};

struct Variable {
  std::string name;
  int alignment = 0;
  int bytes = 0;  // 0 for dynamic shared memory
};

struct Entry {
  std::vector<Variable> parameters;
  std::vector<Variable> shared;
  int most_threads = 1024;
  std::vector<Scope> scopes;
  std::vector<Statement> statements;
};

// Throws Fault.
Entry parse_entry(std::string_view module, const std::string& name);

}  // namespace sdpa::ptx
