// When a run may go on with an earlier one's journal.
#pragma once

#include <string>

#include "bench/results/run.h"

namespace sdpa {

// These throw InputError, naming what has changed.
void require_resumable(const Run& journalled, const Run& now);
[[noreturn]] void refuse_to_resume(const std::string& change);

}  // namespace sdpa
