// Carries out a plan: every case in every session, each written to the journal as it ends.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "bench/run/coordinator/case_session.h"

namespace sdpa {

// A case is about to start.
struct Progress {
  std::size_t index = 0;  // begins again with each recheck, and each follow-up of `check`
  std::size_t count = 0;
  double share_done = 0;  // of the expected time
  std::string_view id;
};
using OnProgress = std::function<void(const Progress&)>;

// The ids, in order, of the cases that are to be measured again.
using CasesToRecheck = std::function<std::vector<std::string>(const Run&)>;

class Coordinator {
 public:
  Coordinator(Plan plan, SessionOptions options, WorkerPool& pool, Journal& journal,
              OnProgress on_progress);

  // Takes over what an earlier attempt finished. Throws InputError where its code has changed.
  void restore(const std::vector<JournalEntry>& entries);
  // Does what is left. Throws Interrupted, or the cause where the journal cannot be written or code
  // has changed.
  void run_cases();
  // The same for the cases that `check` then makes for each backend.
  void run_follow_ups();
  // Gives one result of each group of wrong ones the smallest case that fails like it.
  void shrink_failures(Run& run);
  // Measures again, in fresh workers, what the paired gate cannot decide.
  void recheck(const CasesToRecheck& choose);

  // With all that is finished.
  Run results() const;

 private:
  struct Record {
    int sessions = 0;  // that are finished
    std::vector<Result> results;
    std::vector<Result> faults;  // so far in the next session

    // With those faults.
    std::vector<Result> known_results() const;
  };
  using Records = std::map<std::string, Record>;

  void work_through(const std::vector<const PlannedCase*>& cases, int recheck);
  void run_session(const PlannedCase& planned, int session, int recheck);
  void require_same_code();
  void fail_late_refusal(Result& result);
  void refuse_false_times(std::vector<Result>& results);
  void add(const JournalEntry& entry);
  bool is_finished(const Records& records, const std::string& id) const;
  std::vector<Result> results_of(const Records& records) const;
  double weight_of(const PlannedCase& planned) const;

  Plan plan_;  // grows in `run_follow_ups`
  SessionOptions options_;
  WorkerPool& pool_;
  Journal& journal_;
  OnProgress on_progress_;
  Estimator estimator_;
  std::map<int, Records> records_{{0, {}}};  // by JournalEntry::recheck
  std::vector<Span> trace_;
  std::optional<std::pair<int, int>> latest_pass_;  // the recheck and session of the latest case
  int peaks_measured_again_ = 0;
};

}  // namespace sdpa
