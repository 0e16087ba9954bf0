// The environment of workers. The user's own may not change how many threads run, or how exactly.
#pragma once

#include "bench/run/protocol.h"

namespace sdpa {

Facts worker_environment(const Setup& setup);

// Those of `steering_variables` that are set.
Facts steering_facts();

}  // namespace sdpa
