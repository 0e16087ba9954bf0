// A plan in, results out.
#pragma once

#include <optional>

#include "bench/run/coordinator/coordinator.h"
#include "bench/run/output_folder.h"

namespace sdpa {

struct JobOptions {
  FolderOptions folder;
  bool save_tensors = false;
  bool fail_fast = false;
  bool with_names = false;  // keep the host's name in the journal
};

// What the job's caller provides. Each may be left as it is.
struct JobCallbacks {
  std::function<void(const std::string&)> on_message = [](const std::string&) {};
  OnProgress on_progress = [](const Progress&) {};
  CasesToRecheck cases_to_recheck = [](const Run&) { return std::vector<std::string>(); };
  ReportFiles reports;
};

// It holds its folder against other runs for as long as it lives.
class Job {
 public:
  // Starts the workers, and begins or resumes the journal. Throws InputError.
  Job(Plan plan, const JobOptions& options, JobCallbacks callbacks);

  // Whatever stops the work, what is finished is returned, as a run that is not `complete`.
  Run run();
  // What stopped it, and how to go on; or empty.
  const std::string& failure() const { return failure_; }

  const std::filesystem::path& folder() const { return folder_.path(); }

 private:
  void leave_out_optional_backend();
  void require_fitting_build();
  std::optional<Peaks> measure_peaks(const Plan& plan);
  std::vector<JournalEntry> start_or_resume(Plan& plan, bool resume);

  JobCallbacks callbacks_;
  Setup setup_;
  OutputFolder folder_;
  std::optional<WorkerPool> pool_;
  std::optional<Coordinator> coordinator_;
  std::string failure_;
};

inline constexpr const char* kResumeAdvice =
    "; what is finished is in the journal, and --resume continues";

}  // namespace sdpa
