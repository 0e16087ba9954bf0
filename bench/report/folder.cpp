#include "bench/report/folder.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <fstream>

#include "bench/base/errors.h"
#include "bench/base/files.h"
#include "bench/report/comment.h"
#include "bench/results/format.h"

namespace sdpa {
namespace {

namespace fs = std::filesystem;

// A line of digest and name for each file that was written. It is not hidden, since `cp DIR/*` and
// uploads of artifacts would leave it behind.
constexpr const char* kLedger = "sdpa-bench.sha256";
constexpr const char* kReplaced = "replaced";

constexpr std::uintmax_t kLargestReport = 128 << 20;  // that is known by its looks

// How a file is known where the ledger lacks it, as in the folder of an earlier version.
struct Look {
  std::string_view name;
  std::string_view start;
  std::string_view within;
  std::string_view end;
};
constexpr std::string_view kPage = "The Markdown report beside it does not.</noscript>";
constexpr std::string_view kFold = "</details>\n";
constexpr std::array<Look, 15> kLooks{{
    {"results.csv", "id,sweep,backend,status,reason,expected,", "", "\n"},
    {"benchmark.json", "{", "\"sdpa_started\"", "}\n"},
    {"trace.json", "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n", "coordinator", "]}\n"},
    {"report.html", "<!doctype html>", kPage, "</html>\n"},
    {"report.md", "## ", "\n### Results\n", kFold},
    {"report.md", "## ", "\n### Results\n", kCut},
    {"compare.html", "<!doctype html>", kPage, "</html>\n"},
    {"compare.json", "{\n \"format_version\": ", "\"unlike\"", "}\n"},
    {"compare.md", "## Regression gate: ", "", kFold},
    {"compare.xml", "<?xml ", "<testsuite name=\"sdpa-bench ", "</testsuites>\n"},
    {"junit.xml", "<?xml ", "<testsuite name=\"sdpa-bench verification: ", "</testsuites>\n"},
    {"history.html", "<!doctype html>", kPage, "</html>\n"},
    {"history.json", "{\"format_version\":", "\"series\":", "}\n"},
    {"history.md", "## History\n\n**", "", "one set of conditions\n"},
    {"history.md", "## History\n\n**", "one set of conditions\n", kFold},
}};

bool looks_ours(const fs::path& file) {
  std::error_code missing;
  if (fs::file_size(file, missing) > kLargestReport || missing) return false;
  const std::string text = read_file(file, kLargestReport);
  return std::ranges::any_of(kLooks, [&](const Look& look) {
    return file.filename() == look.name && text.starts_with(look.start) &&
           text.ends_with(look.end) && text.find(look.within) != std::string::npos;
  });
}

// People edit and imitate tables and Markdown. Ours are written just before their page.
bool looks_edited(const fs::path& file) {
  constexpr std::chrono::seconds kCopying{2};
  if (file.extension() != ".md" && file.extension() != ".csv") return false;
  fs::path page = file.extension() == ".csv" ? file.parent_path() / "report" : file;
  page.replace_extension(".html");
  return !looks_ours(page) || fs::last_write_time(file) > fs::last_write_time(page) + kCopying;
}

bool holds_results(const fs::path& file) {
  try {
    read_run(file);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace

ReportFolder::ReportFolder(fs::path path) : path_(std::move(path)) {
  std::ifstream ledger(path_ / kLedger);
  for (std::string sum, name; ledger >> sum >> name;) written_[name].insert(sum);
}

ReportFolder::Origin ReportFolder::origin_of(const std::string& name) const {
  const fs::path file = path_ / name;
  std::error_code ignored;
  const fs::file_status status = fs::symlink_status(file, ignored);
  if (!fs::exists(status)) return Origin::ours;
  if (!fs::is_regular_file(status)) return Origin::foreign;
  if (fs::is_empty(file)) return Origin::ours;
  const auto known = written_.find(name);
  if (known != written_.end() && known->second.contains(file_digest(file))) return Origin::ours;
  const bool seems_ours = name == "results.json"
                              ? holds_results(file)
                              : known == written_.end() && looks_ours(file) && !looks_edited(file);
  return seems_ours ? Origin::presumed : Origin::foreign;
}

std::string ReportFolder::refusal(const std::string& name) const {
  if (!written_.contains(name)) return foreign_file_text(path_ / name);
  return fmt::format("{} has changed since sdpa-bench wrote it; move it, or choose another --out",
                     (path_ / name).string());
}

void ReportFolder::require_replaceable(const Words& names) const {
  for (const std::string& name : names) {
    if (origin_of(name) == Origin::foreign) throw InputError(refusal(name));
  }
}

void ReportFolder::keep_copy(const std::string& name, const std::string& sum) const {
  const fs::path copy = path_ / kReplaced / fmt::format("{:.12}-{}", sum, name);
  fs::create_directory(copy.parent_path());
  fs::copy_file(path_ / name, copy, fs::copy_options::overwrite_existing);
  std::fprintf(stderr, "The earlier %s is kept in %s/\n", name.c_str(), kReplaced);
}

// The ledger comes first, so that it knows the file wherever a kill strikes.
void ReportFolder::write(const std::string& name, std::string_view text) {
  const Origin origin = origin_of(name);
  if (origin == Origin::foreign) throw std::runtime_error(refusal(name));
  fs::create_directories(path_);
  const auto record = [&](const std::string& sum) {
    if (!written_[name].insert(sum).second) return;
    if (!(std::ofstream(path_ / kLedger, std::ios::app) << sum << "  " << name << '\n'
                                                        << std::flush)) {
      throw std::system_error(errno, std::generic_category(),
                              "cannot write " + (path_ / name).string());
    }
  };
  const std::string next = digest(text);
  if (origin == Origin::presumed) {
    const std::string earlier = file_digest(path_ / name);
    if (earlier != next) keep_copy(name, earlier);
    if (!written_.contains(name)) record(earlier);
  }
  record(next);
  write_file(path_ / name, text);
}

void ReportFolder::remove(const std::string& name) const {
  const Origin origin = origin_of(name);
  if (origin == Origin::foreign) return;
  if (origin == Origin::presumed) keep_copy(name, file_digest(path_ / name));
  fs::remove(path_ / name);
}

}  // namespace sdpa
