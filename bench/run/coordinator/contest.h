// One case on all backends: verifies each, then interleaves their rounds.
#pragma once

#include <filesystem>
#include <set>
#include <vector>

#include "bench/config/plan.h"
#include "bench/run/coordinator/estimate.h"
#include "bench/run/coordinator/journal.h"
#include "bench/run/coordinator/team.h"

namespace sdpa {

struct Rules {
  Setup setup;
  std::filesystem::path folder;
  bool save_tensors = false;
  bool fail_fast = false;
  std::set<std::string> stopped;  // backends that `fail_fast` has taken out
};

// Of --save-tensors, from the output folder.
std::string tensors_file(const std::string& id, const std::string& backend);

// `earlier` holds the case's results from the sessions before, if any. Only backends that were ok
// in them take part, and the others' results are returned as they were.
JournalEntry hold_contest(const PlannedCase& planned, int session,
                          const std::vector<Result>& earlier, const Rules& rules, Team& team,
                          Estimator& estimator);

// One backend on a case outside the plan, untimed.
Result verify_alone(const Case& c, Member& member, Rules rules, Team& team, Estimator& estimator);

}  // namespace sdpa
