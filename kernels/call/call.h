// Hosts plugins inside a PyTorch program: one function prepares, runs and releases.
#pragma once

#include <sdpa_bench/backend.h>

#include <array>
#include <cstdint>

namespace sdpa::call {

// The tensors do not fit each other or the ABI. Python then mends them, or says what is wrong.
inline constexpr SdpaStatus kIrregular = -1;
inline constexpr int kRoles = SDPA_ROLE_STATE + 1;

struct Plugin;

struct Operand {
  std::int64_t role;
  std::int64_t dtype;  // DLPack's code, and 256 times its bits
  void* data;
  std::int64_t shape[4], strides[4];
};

struct Arguments {
  Plugin* plugin;
  std::int64_t pass, causal, enable_gqa, threads;
  void* stream;
  std::uint64_t seed;
  double scale;  // NaN for the default
  double dropout, softcap;
  std::int64_t count;
  std::array<Operand, kRoles> operands;  // Q, K, V and OUT, and then any others
};

SdpaStatus attend(Arguments& arguments);

}  // namespace sdpa::call
