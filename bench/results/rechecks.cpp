#include "bench/results/rechecks.h"

#include <map>

namespace sdpa {

// Rechecks pair up by their place, so a case keeps one only if all of its timed results have it.
void add_rechecks(Run& run, const std::vector<Result>& again) {
  std::map<std::pair<std::string_view, std::string_view>, Result*> timed;
  std::map<std::string_view, int> lacking;
  for (Result& result : run.results) {
    if (!has_time(result)) continue;
    timed[{result.id, result.backend}] = &result;
    ++lacking[result.id];
  }
  for (const Result& result : again) {
    lacking[result.id] -= timed.contains({result.id, result.backend}) && has_time(result);
  }
  for (const Result& result : again) {
    const auto found = timed.find({result.id, result.backend});
    if (found == timed.end()) continue;
    Result& first = *found->second;
    if (lacking[result.id] == 0) first.rechecks.push_back(result.time.value());
    if (!is_fault(result.status)) continue;
    first.status = result.status;
    first.reason = "when measured again: " + result.reason;
    first.expected = result.expected;
    first.time.reset();
  }
}

}  // namespace sdpa
