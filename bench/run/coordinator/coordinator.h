// Carries out a plan: every case in every session, each written to the journal as it ends.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "bench/run/coordinator/contest.h"

namespace sdpa {

// A digest of what decides a run's results, equal in all its shards.
std::string digest_of(const Plan& plan, const Setup& setup);

// Throws InputError, naming what differs between the journal's run and this one.
void require_resumable(const Run& journalled, const Run& now);

class Coordinator {
 public:
  // `head` is the run without results.
  Coordinator(Plan plan, Rules rules, Team& team, Run head);

  // Takes over what an earlier attempt finished. Throws InputError where its code has changed.
  void restore(const std::vector<JournalEntry>& entries);
  // Does what is left. Throws Interrupted, or the cause where the journal cannot be written or code
  // has changed.
  void carry_out(Journal& journal);
  // The same for the cases that `check` then makes for each backend.
  void follow_up(Journal& journal);
  // Gives one result of each group of wrong ones the smallest case that fails like it.
  void shrink_failures(Run& run);
  // Measures again, in fresh workers, what the paired gate cannot decide.
  void recheck(Journal& journal, std::vector<std::string> (*undecided)(const Run&));

  // With all that is finished.
  Run run() const;

 private:
  struct Record {
    int sessions = 0;  // that are finished
    std::vector<Result> results;
    std::vector<Result> faults;  // so far in the next session

    // With those faults.
    std::vector<Result> known_results() const;
  };
  using Records = std::map<std::string, Record>;

  void work_through(const std::vector<const PlannedCase*>& cases, int recheck, Journal& journal);
  void run_session(const PlannedCase& planned, int session, int recheck, Journal& journal);
  void require_same_code();
  void refuse_second_thoughts(Result& result);
  void refuse_false_times(std::vector<Result>& results);
  void add(const JournalEntry& entry);
  bool is_finished(const Records& records, const std::string& id) const;
  std::vector<Result> results_of(const Records& records) const;
  double weight_of(const PlannedCase& planned) const;

  Plan plan_;  // grows in `follow_up`
  Rules rules_;
  Team& team_;
  Run head_;
  Estimator estimator_;
  std::map<int, Records> records_{{0, {}}};  // by JournalEntry::recheck
  std::vector<Span> trace_;
  bool team_is_fresh_ = true;
  int peaks_measured_again_ = 0;
};

}  // namespace sdpa
