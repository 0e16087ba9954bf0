#include "bench/cli/output_folder.h"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <unistd.h>

#include <ctime>
#include <set>

#include "bench/base/errors.h"
#include "bench/report/reports.h"
#include "bench/results/format.h"
#include "bench/run/coordinator/team.h"
#include "bench/tensor/safetensors.h"

namespace sdpa {
namespace {

namespace fs = std::filesystem;

// Ours names a run's folder beside it, by the time that it began.
bool is_our_link(const fs::path& link) {
  std::error_code ignored;
  const std::string target = fs::read_symlink(link, ignored);
  return !target.empty() && target.find_first_not_of("0123456789-") == std::string::npos;
}

fs::path default_folder(const std::string& name, bool resume) {
  const fs::path parent = fs::path("reports") / file_name_for(name);
  std::error_code error;
  const fs::path latest = parent / "latest";
  if (resume && fs::is_symlink(latest, error) && fs::exists(latest / "journal.jsonl", error))
    return parent / fs::read_symlink(latest, error);
  const std::string time = fmt::format("{:%Y%m%d-%H%M%S}", fmt::gmtime(std::time(nullptr)));
  fs::create_directories(parent, error);
  for (int attempt = 1;; ++attempt) {
    fs::path folder = parent / (attempt == 1 ? time : fmt::format("{}-{}", time, attempt));
    if (fs::create_directory(folder, error) || error) return folder;
  }
}

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

// Before the journal is opened, which makes the folder and the file.
fs::path checked(const fs::path& folder, const Words& reports) {
  ReportFolder(folder).require_replaceable(reports);
  const fs::path journal = folder / "journal.jsonl";
  if (is_there(journal) && !Journal::is_journal(journal))
    throw InputError(foreign_file_text(journal));
  return folder;
}

// Links are not followed, since they may lead anywhere.
std::vector<fs::path> entries_of(const fs::path& folder) {
  if (!fs::is_directory(fs::symlink_status(folder))) return {};
  return {fs::directory_iterator(folder), fs::directory_iterator()};
}

void remove_if_empty(const fs::path& folder) { rmdir(folder.c_str()); }

// The files that the folder's run has saved: those that say so, and those that its results list.
std::set<fs::path> saved_tensors(const fs::path& folder) {
  if (!is_there(folder / "tensors")) return {};
  std::set<fs::path> listed;
  if (is_there(folder / "results.json") && !fs::is_empty(folder / "results.json")) {
    for (const Result& result : read_run(folder).results) listed.insert(folder / result.tensors);
  }
  std::set<fs::path> files;
  for (const fs::path& of_case : entries_of(folder / "tensors")) {
    for (const fs::path& file : entries_of(of_case)) {
      if (listed.contains(file) || was_written_here(file)) files.insert(file);
    }
  }
  return files;
}

}  // namespace

OutputFolder::OutputFolder(const FolderFlags& flags, const std::string& name, const Words& reports)
    : is_default_(flags.out.empty()),
      path_(is_default_ ? default_folder(name, flags.resume) : fs::path(flags.out)),
      existed_(!is_default_ && is_there(path_)),
      had_logs_(is_there(path_ / "logs")),
      journal_(checked(path_, reports)) {
  const bool has_journal = !journal_.is_empty();
  if (flags.force || (has_journal ? flags.resume : !is_there(path_ / "results.json"))) return;
  if (!has_journal) fs::remove(path_ / "journal.jsonl");
  throw InputError(
      fmt::format("{} already holds a run; choose another --out, {}or replace it with --force",
                  path_.string(), has_journal ? "continue it with --resume, " : ""));
}

OutputFolder::~OutputFolder() {
  if (!has_begun_) {
    for (const auto& [file, log] : logs_) log->withdraw();
  }
  logs_.clear();
  if (has_begun_ || !had_logs_) remove_if_empty(path_ / "logs");
  std::error_code ignored;
  if (fs::file_size(path_ / "journal.jsonl", ignored) != 0) return;
  fs::remove(path_ / "journal.jsonl", ignored);
  if (!existed_) remove_if_empty(path_);
}

std::shared_ptr<Log> OutputFolder::open_log(const std::string& backend) {
  const fs::path folder = path_ / "logs";
  const fs::path file = folder / (file_name_for(backend) + ".log");
  if (is_there(folder) && !fs::is_directory(folder)) throw InputError(foreign_file_text(folder));
  if (is_there(file) && !Log::is_log(file)) throw InputError(foreign_file_text(file));
  fs::create_directory(folder);
  return logs_[file] = std::make_shared<Log>(file);
}

void OutputFolder::require_no_tensors_lost(const Words& names,
                                           const std::set<std::string>& inputs) const {
  if (names.empty() && inputs.empty()) return;
  const std::set<fs::path> saved = saved_tensors(path_);
  for (const std::string& name : names) {
    const fs::path file = path_ / name;
    for (const fs::path& folder : {path_ / "tensors", file.parent_path()}) {
      if (is_there(folder) && !fs::is_directory(folder))
        throw InputError(foreign_file_text(folder));
    }
    if (is_there(file) && !saved.contains(file) && !was_written_here(file))
      throw InputError(foreign_file_text(file));
  }
  for (const fs::path& file : saved) {
    for (const std::string& input : inputs) {
      if (!fs::equivalent(file, input)) continue;
      throw InputError(fmt::format(
          "the inputs {} belong to the run that would be replaced; choose another --out", input));
    }
  }
}

void OutputFolder::clear(const Run& next) {
  std::set<fs::path> tensors = saved_tensors(path_);
  for (const Result& result : next.results) tensors.erase(path_ / result.tensors);
  for (const fs::path& file : tensors) {
    fs::remove(file);
    remove_if_empty(file.parent_path());
    remove_if_empty(path_ / "tensors");
  }
  const ReportFolder reports(path_);
  for (const std::string& name : report_files(true, true)) {
    if (name != "results.json") reports.remove(name);
  }
  for (const auto& [file, log] : logs_) log->drop_earlier();
  for (const fs::path& file : entries_of(path_ / "logs")) {
    if (!logs_.contains(file) && file.extension() == ".log" && Log::is_log(file) &&
        !fs::is_empty(file))
      fs::remove(file);
  }
}

void OutputFolder::clear_for(const Run& next) {
  has_begun_ = true;
  clear(next);
  fs::remove(path_ / "journal.jsonl");
}

void OutputFolder::start(const Run& head) {
  const bool replaces = !journal_.is_empty() || is_there(path_ / "results.json");
  journal_.start(head);
  has_begun_ = true;
  if (replaces) {
    clear(head);
    fs::remove(path_ / "results.json");
  }
  if (is_default_) point_latest_here();
}

// The link is a convenience, and some file systems have none.
void OutputFolder::point_latest_here() const {
  const fs::path latest = path_.parent_path() / "latest";
  if (is_there(latest) && !is_our_link(latest)) return;
  const fs::path draft = path_.parent_path() / fmt::format("latest.{}", getpid());
  std::error_code ignored;
  fs::create_directory_symlink(path_.filename(), draft, ignored);
  fs::rename(draft, latest, ignored);
}

}  // namespace sdpa
