#include "bench/gate/outcome.h"

#include <algorithm>
#include <array>
#include <map>

namespace sdpa {
namespace {

struct VerdictRow {
  Verdict verdict;
  const char* name;
  Outcome outcome;
};

// The gravest first.
constexpr std::array<VerdictRow, 10> kVerdicts{{
    {Verdict::broken, "broken", Outcome::failed},
    {Verdict::faulty, "faulty", Outcome::failed},
    {Verdict::missing, "missing", Outcome::failed},
    {Verdict::slower, "slower", Outcome::failed},
    {Verdict::inconclusive, "inconclusive", Outcome::inconclusive},
    {Verdict::faster, "faster", Outcome::passed},
    {Verdict::fixed, "fixed", Outcome::passed},
    {Verdict::added, "added", Outcome::passed},
    {Verdict::unchanged, "unchanged", Outcome::passed},
    {Verdict::untimed, "untimed", Outcome::passed},
}};

}  // namespace

const char* name_of(Outcome outcome) {
  static const std::map<Outcome, const char*> kNames{{Outcome::passed, "passed"},
                                                     {Outcome::inconclusive, "inconclusive"},
                                                     {Outcome::failed, "failed"}};
  return kNames.at(outcome);
}

Outcome worse_of(Outcome a, Outcome b) {
  return a == Outcome::passed || b == Outcome::failed ? b : a;
}

std::size_t rank_of(Verdict verdict) {
  return std::ranges::find(kVerdicts, verdict, &VerdictRow::verdict) - kVerdicts.begin();
}

const char* name_of(Verdict verdict) { return kVerdicts.at(rank_of(verdict)).name; }
Outcome outcome_of(Verdict verdict) { return kVerdicts.at(rank_of(verdict)).outcome; }

}  // namespace sdpa
