// What fails a run by itself, with nothing to compare it to.
#pragma once

#include "bench/results/run.h"

namespace sdpa {

// Ok or a fault, and so not refused.
bool was_run(const Result& result);

// An unexpected fault or a false time. The old code's do not count in a paired run, since the new
// code may be their fix.
bool is_failure(const Run& run, const Result& result);

// Why a run fails, apart from such results: it is unfinished, or verified too little.
std::vector<std::string> shortfalls_of(const Run& run);

// Those of the shortfalls that say which required backends verified nothing, and why.
std::vector<std::string> unverified_backends(const Run& run);

// Whether it is finished, and no shard is missing.
bool has_every_case(const Run& run);
bool is_lone_shard(const Run& run);

}  // namespace sdpa
