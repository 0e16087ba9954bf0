// The two failures that callers tell from the rest.
#pragma once

#include <stdexcept>

namespace sdpa {

// The user's flags or files are at fault: exit status 2.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class OutOfMemory : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace sdpa
