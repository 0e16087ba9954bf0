// What the names in a kernel's text stand for.
#pragma once

#include "tests/ptx/kernel.h"
#include "tests/ptx/syntax.h"

namespace sdpa::ptx {

// It lays out the kernel's parameters and shared memory, and adds registers as they are first used.
class Names {
 public:
  Names(const Entry& entry, Kernel& kernel);

  // A declared register has its own size. A constant, an address or the sink `_` gets `bytes`.
  Register find(const std::string& name, int scope, int bytes);
  int label(const std::string& name, int scope) const;

 private:
  Register add_undeclared(const std::string& name, int bytes);

  const Entry& entry_;
  Kernel& kernel_;
  std::map<std::string, std::uint32_t> parameters_, shared_;  // offsets
  std::map<std::pair<std::string, int>, Register> declared_;  // by name and scope
  std::map<std::pair<std::string, int>, Register> others_;    // by name and size
};

}  // namespace sdpa::ptx
