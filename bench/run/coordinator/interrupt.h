// Ctrl-C and its kin end a run at the next wait for a worker, so that its reports can be written.
#pragma once

#include <stdexcept>

namespace sdpa {

class Interrupted : public std::runtime_error {
 public:
  Interrupted() : std::runtime_error("interrupted") {}
};

// A further Ctrl-C, a second or more after the first, kills.
void catch_interrupts();
// They kill again.
void release_interrupts();
bool was_interrupted();
// Throws Interrupted.
void stop_if_interrupted();

}  // namespace sdpa
