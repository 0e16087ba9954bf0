#include "bench/run/output_folder.h"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <unistd.h>

#include <ctime>

#include "bench/base/errors.h"
#include "bench/base/files.h"
#include "bench/run/coordinator/saved_tensors.h"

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

// Before the journal is opened, which makes the folder and the file.
fs::path checked(const fs::path& folder, const ReportFiles& reports) {
  reports.require_replaceable(folder);
  const fs::path journal = folder / "journal.jsonl";
  if (is_there(journal) && !Journal::is_journal(journal))
    throw InputError(foreign_file_text(journal));
  return folder;
}

}  // namespace

OutputFolder::OutputFolder(const FolderOptions& options, const std::string& name,
                           ReportFiles reports)
    : reports_(std::move(reports)),
      is_default_(options.out.empty()),
      path_(is_default_ ? default_folder(name, options.resume) : fs::path(options.out)),
      existed_(!is_default_ && is_there(path_)),
      had_logs_(is_there(path_ / "logs")),
      journal_(checked(path_, reports_)) {
  const bool has_journal = !journal_.is_empty();
  if (options.force || (has_journal ? options.resume : !is_there(path_ / "results.json"))) return;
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

void OutputFolder::clear(const Run& next) {
  remove_saved_tensors(path_, next);
  reports_.remove(path_);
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
