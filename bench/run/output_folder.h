// The folder that a run writes, held against other runs.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "bench/run/coordinator/journal.h"
#include "bench/run/coordinator/log.h"

namespace sdpa {

struct FolderOptions {
  std::string out;
  bool resume = false;
  bool force = false;
};

// The files that the caller writes into the folder afterwards.
struct ReportFiles {
  using Action = std::function<void(const std::filesystem::path& folder)>;
  Action require_replaceable = [](const auto&) {};  // throws where one of the user's is in the way
  Action remove = [](const auto&) {};               // those of an earlier run, but for results.json
};

// Throws InputError where it cannot be written, or holds a run or a file that would be lost.
class OutputFolder {
 public:
  // Without --out it is reports/<name>/<time>, or with --resume the latest of those.
  OutputFolder(const FolderOptions& options, const std::string& name, ReportFiles reports);
  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;
  // Leaves nothing behind where no run began.
  ~OutputFolder();

  const std::filesystem::path& path() const { return path_; }
  Journal& journal() { return journal_; }

  std::shared_ptr<Log> open_log(const std::string& backend);

  // Begins a new journal, clears an earlier run's files, and points `latest` here.
  void start(const Run& head);
  // Goes on with the run in the journal.
  void resume() { has_begun_ = true; }
  // Removes an earlier run's files, but for results.json and the tensors that `next` refers to.
  void clear_for(const Run& next);

 private:
  void clear(const Run& next);
  void point_latest_here() const;

  ReportFiles reports_;
  bool is_default_;
  std::filesystem::path path_;
  bool existed_;
  bool had_logs_;
  bool has_begun_ = false;
  Journal journal_;
  std::map<std::filesystem::path, std::shared_ptr<Log>> logs_;
};

}  // namespace sdpa
