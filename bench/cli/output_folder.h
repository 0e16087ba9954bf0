// The folder that a run writes, held against other runs.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <set>
#include <string>

#include "bench/report/folder.h"
#include "bench/run/coordinator/journal.h"
#include "bench/run/coordinator/log.h"

namespace sdpa {

struct FolderFlags {
  std::string out;
  bool resume = false;
  bool force = false;
};

// Throws InputError where it cannot be written, or holds a run or a file that would be lost.
class OutputFolder {
 public:
  // Without --out it is reports/<name>/<time>, or with --resume the latest of those. `reports` are
  // the files that are to be written.
  OutputFolder(const FolderFlags& flags, const std::string& name, const Words& reports);
  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;
  // Leaves nothing behind where no run began.
  ~OutputFolder();

  const std::filesystem::path& path() const { return path_; }
  Journal& journal() { return journal_; }

  std::shared_ptr<Log> open_log(const std::string& backend);
  // Refuses to go on where a file of the user's has one of the `names`, which start from the
  // folder, or where `start` would remove one of the `inputs`.
  void require_no_tensors_lost(const Words& names, const std::set<std::string>& inputs) const;

  // Begins a new journal, clears an earlier run's files, and points `latest` here.
  void start(const Run& head);
  // Goes on with the run in the journal.
  void resume() { has_begun_ = true; }
  // Removes an earlier run's files, but for results.json and the tensors that `next` refers to.
  void clear_for(const Run& next);

 private:
  void clear(const Run& next);
  void point_latest_here() const;

  bool is_default_;
  std::filesystem::path path_;
  bool existed_;
  bool had_logs_;
  bool has_begun_ = false;
  Journal journal_;
  std::map<std::filesystem::path, std::shared_ptr<Log>> logs_;
};

}  // namespace sdpa
