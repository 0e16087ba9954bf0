// A case as a backend is given it.
#pragma once

#include "bench/problem/case.h"

namespace sdpa {

// The plainest form of the same computation, which most backends accept and run best. It has no
// rule without effect, and every row keeps its diagonal.
Case simplified(Case c);

}  // namespace sdpa
