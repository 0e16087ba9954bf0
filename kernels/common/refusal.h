// How a backend says that it cannot do something.
#pragma once

#include <stdexcept>
#include <string>

namespace sdpa::kernels {

// Thrown for a case that the backend cannot do, or while it starts, when it is unavailable.
// std::bad_alloc means out of memory; any other exception is an error.
class Refusal : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

inline void refuse_if(bool condition, const std::string& reason) {
  if (condition) throw Refusal(reason);
}

}  // namespace sdpa::kernels
