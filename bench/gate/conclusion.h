// What a comparison comes to, in words.
#pragma once

#include "bench/analysis/analysis.h"
#include "bench/gate/comparison.h"

namespace sdpa {

// Such as "FAILED: 1 slower, 20 unchanged."
std::string verdict_text(const Comparison& comparison);
// For an inconclusive gate: what it could have missed, and what would help.
Words gate_advice(const Comparison& comparison);
// A GateFinding.
Finding gate_finding(const Run& run, bool is_part);

}  // namespace sdpa
