#include "bench/gate/rechecks.h"

#include <set>

#include "bench/gate/comparison.h"

namespace sdpa {

std::vector<std::string> cases_to_recheck(const Run& run) {
  std::set<std::string> ids;
  for (const Change& change : compare_paired(run).changes) {
    if (change.verdict != Verdict::inconclusive || !change.ratio) continue;
    if (were_interleaved(*change.before, *change.after)) ids.insert(change.any().id);
  }
  return {ids.begin(), ids.end()};
}

}  // namespace sdpa
