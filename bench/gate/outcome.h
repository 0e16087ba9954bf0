// What a result, a run or a gate comes to. The exit status and every report follow from this.
#pragma once

#include <cstddef>
#include <cstdint>

namespace sdpa {

enum class Outcome : std::uint8_t { passed, inconclusive, failed };

const char* name_of(Outcome outcome);
Outcome worse_of(Outcome a, Outcome b);

// Of one result, against its earlier self or its partner.
enum class Verdict : std::uint8_t {
  broken,  // ok before, and not now
  faulty,  // any other failure of the new run
  missing,
  slower,
  inconclusive,
  faster,
  fixed,  // ok now, and not before
  added,
  unchanged,
  untimed  // runs on neither side
};

const char* name_of(Verdict verdict);
Outcome outcome_of(Verdict verdict);
// Its place in a report: 0 for the gravest.
std::size_t rank_of(Verdict verdict);
inline bool fails(Verdict verdict) { return outcome_of(verdict) == Outcome::failed; }

}  // namespace sdpa
