// compare.xml: a JUnit test case for each result, and for each fault of the gate as a whole.
#include "bench/report/junit.h"

#include "bench/report/comparison/formats.h"

namespace sdpa {

std::string comparison_junit(const Comparison& comparison, bool allow_inconclusive) {
  using State = TestCase::State;
  const std::map<Outcome, State> states{
      {Outcome::passed, State::passed},
      {Outcome::inconclusive, allow_inconclusive ? State::skipped : State::error},
      {Outcome::failed, State::failure}};
  std::vector<TestCase> cases;
  cases.reserve(comparison.changes.size());
  for (const std::string& text : comparison.failures)
    cases.push_back({"gate", text, states.at(Outcome::failed), text});
  for (const std::string& text : comparison.doubts)
    cases.push_back({"gate", text, states.at(Outcome::inconclusive), text});
  for (const Change& change : comparison.changes) {
    const State state =
        change.verdict == Verdict::untimed ? State::skipped : states.at(outcome_of(change.verdict));
    cases.push_back({change.any().backend, change.any().id, state, change_sentence(change)});
  }
  return junit_text(comparison.after->name, comparison.outcome(), cases);
}

}  // namespace sdpa
