// What a run or a gate comes to. The exit status and every report follow from this.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "bench/results/run.h"

namespace sdpa {

// The gravest last.
enum class Outcome : std::uint8_t { passed, inconclusive, failed };

const char* name_of(Outcome outcome);

// Of its paired gate, where it has one. Without one, a run is never inconclusive.
Outcome outcome_of(const Run& run);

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
