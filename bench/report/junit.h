// JUnit's XML, which CI services show as tests.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "bench/gate/outcome.h"

namespace sdpa {

struct TestCase {
  enum class State : std::uint8_t { passed, skipped, error, failure };

  std::string group;
  std::string name;
  State state = State::failure;
  std::string message;
  std::string details;  // lines to show in place of the message, where there is more to say
};

std::string junit_text(const std::string& suite, Outcome outcome,
                       const std::vector<TestCase>& cases);

}  // namespace sdpa
