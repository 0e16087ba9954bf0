// Keeps the host's name and home paths out of what is shared.
#pragma once

#include <string>

#include "bench/results/run.h"

namespace sdpa {

// Such as "host-1a2b3c4d": equal for equal names.
std::string hashed_host(const std::string& name);

// Hashes the host's name, and writes home folders as "~". A second time changes nothing.
void anonymise(Run& run);

}  // namespace sdpa
