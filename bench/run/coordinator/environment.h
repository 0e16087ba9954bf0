// The environment of workers. The user's own may not change how many threads run, or how exactly.
#pragma once

#include "bench/run/protocol.h"

namespace sdpa {

// Only a wheel's own CUDA `plugin` gets NVIDIA's wheels on its search path, after the user's.
Facts worker_environment(const Setup& setup, const std::string& plugin);

// Those of `steering_variables` that are set. The search paths count only where a backend is the
// user's code, since the built-in ones give their libraries' versions.
Facts steering_facts(bool has_users_code);

}  // namespace sdpa
