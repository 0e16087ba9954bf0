#include "bench/run/coordinator/journal.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>

#include <boost/algorithm/string/replace.hpp>
#include <fstream>
#include <limits>

#include "bench/base/errors.h"
#include "bench/base/files.h"
#include "bench/device/device.h"
#include "bench/results/fields.h"
#include "bench/results/format.h"

namespace sdpa {
namespace {

constexpr double kSyncEveryUs = 5e6;

void fields(auto io, Is<JournalEntry> auto& entry) {
  io("session", entry.session);
  io("recheck", entry.recheck);
  io("unfinished", entry.unfinished);
  io("sources", entry.sources);
  io("lookups", entry.lookups);
  io("results", entry.results);
  io("trace", entry.trace);
}

// A journal may be passed on with its folder, so it does not spell out the home folder.
constexpr std::string_view kHome = "${SDPA_HOME}/";

std::string home_in_json() {
  const std::string quoted = to_text(home_folder() + "/");
  return home_folder().empty() ? std::string(kHome) : quoted.substr(1, quoted.size() - 2);
}

}  // namespace

JournalContents parse_journal(std::string_view text) {
  JournalContents contents;
  int line = 1;
  for (std::size_t end = 0; (end = text.find('\n', contents.whole_bytes)) != std::string::npos;
       ++line) {
    try {
      const std::string stored(text.substr(contents.whole_bytes, end - contents.whole_bytes));
      const Json json = parse_json(boost::replace_all_copy(stored, kHome, home_in_json()));
      if (contents.head) {
        JournalEntry& entry = contents.entries.emplace_back();
        fields(Reader{json}, entry);
        const std::size_t wanted = entry.unfinished ? 1 : contents.head->backends.size();
        if (entry.results.empty() || entry.results.size() != wanted) {
          throw InputError("it lacks a result for each backend");
        }
      } else {
        contents.head = json.get<Run>();
      }
    } catch (const std::exception& error) {
      throw InputError(fmt::format("line {} is damaged: {}", line, error.what()));
    }
    contents.whole_bytes = end + 1;
  }
  return contents;
}

Journal::Journal(const std::filesystem::path& folder) : path_(folder / "journal.jsonl") {
  try {
    std::filesystem::create_directories(folder);
    file_ = {open(path_.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666), ""};
  } catch (const std::system_error& error) {
    throw InputError(
        fmt::format("cannot write to {}: {}", folder.string(), error.code().message()));
  }
  // Some cluster file systems have no locks.
  if (flock(file_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw InputError(fmt::format("another run is writing to {}", folder.string()));
  }
}

bool Journal::is_journal(const std::filesystem::path& file) {
  if (!std::filesystem::is_regular_file(std::filesystem::symlink_status(file))) return false;
  std::string start(64, '\0');
  std::ifstream(file).read(start.data(), std::ssize(start));
  std::erase_if(start, [](char letter) { return letter == ' ' || letter == '\n'; });
  return std::filesystem::is_empty(file) ||
         start.starts_with(fmt::format(R"({{"format_version":{},"name":)", kFormatVersion));
}

bool Journal::is_empty() const { return std::filesystem::is_empty(path_); }

JournalContents Journal::resume() {
  const std::string text = read_file(path_, std::numeric_limits<std::uintmax_t>::max());
  try {
    JournalContents contents = parse_journal(text);
    cut_to(contents.whole_bytes);
    return contents;
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", path_.string(), error.what()));
  }
}

void Journal::start(const Run& head) {
  cut_to(0);
  write_line(to_text(head));
}

void Journal::append(const JournalEntry& entry) {
  Json json;
  fields(Writer{json}, entry);
  write_line(to_text(json));
}

void Journal::cut_to(std::size_t bytes) {
  if (ftruncate(file_.get(), static_cast<off_t>(bytes)) == 0) return;
  throw std::system_error(errno, std::generic_category(), "cannot write " + path_.string());
}

void Journal::write_line(const std::string& line) {
  const std::string bytes = boost::replace_all_copy(line, home_in_json(), kHome) + '\n';
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t written = write(file_.get(), bytes.data() + done, bytes.size() - done);
    if (written < 0)
      throw std::system_error(errno, std::generic_category(), "cannot write " + path_.string());
    done += written;
  }
  // A kill loses nothing that was written. This bounds what a power cut loses.
  if (now_us() - synced_us_ < kSyncEveryUs) return;
  fdatasync(file_.get());
  synced_us_ = now_us();
}

}  // namespace sdpa
