// What ends a launch: a fault of the kernel, or PTX that the interpreter does not know.
#pragma once

#include <stdexcept>

namespace sdpa::ptx {

class Fault : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

inline void require(bool condition, const char* otherwise) {
  if (!condition) throw Fault(otherwise);
}

}  // namespace sdpa::ptx
