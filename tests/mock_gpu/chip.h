// Which GPU the mock is: SDPA_MOCK_CHIP, such as sm_86, and SDPA_MOCK_MULTIPROCESSORS.
#pragma once

#pragma GCC visibility push(default)
namespace mock {

struct Chip {
  int capability;  // 10 * major + minor
  const char* cupti_name;
  int multiprocessors;
  int shared_per_block;  // bytes, for a kernel that asks for them
  int shared_per_multiprocessor;
};

// An H100 unless the variables say otherwise.
Chip chip();

}  // namespace mock
#pragma GCC visibility pop
