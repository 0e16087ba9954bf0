#include "bench/run/coordinator/log.h"

#include <fcntl.h>
#include <fmt/chrono.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <ctime>
#include <fstream>

namespace sdpa {
namespace {

namespace fs = std::filesystem;

constexpr off_t kLongest = 16 << 20;
constexpr off_t kKept = 1 << 20;

// With the name, so that a copy under another is the user's.
std::string start_of(const fs::path& path) {
  return fmt::format("== {}, by sdpa-bench, from ", path.filename().string());
}

}  // namespace

Log::Log() : file_(memfd_create("log", MFD_CLOEXEC), "cannot make a worker's log") {
  fcntl(file(), F_SETFL, O_APPEND);
}

Log::Log(fs::path path)
    : path_(std::move(path)),
      file_(open(path_.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666),
            "cannot write " + path_.string()),
      heading_(fmt::format("{}{:%Y-%m-%dT%H:%M:%SZ} on\n", start_of(path_),
                           fmt::gmtime(std::time(nullptr)))),
      earlier_(size()) {
  add(heading_);
}

Log::~Log() {
  if (path_.empty()) return;
  if (size() == earlier_ + std::ssize(heading_)) withdraw();
  if (size() == 0) unlink(path_.c_str());
}

bool Log::is_log(const fs::path& path) {
  const std::string expected = start_of(path);
  std::string start(expected.size(), '\0');
  return fs::is_regular_file(fs::symlink_status(path)) &&
         (fs::is_empty(path) ||
          (std::ifstream(path).read(start.data(), std::ssize(start)) && start == expected));
}

off_t Log::size() const {
  struct stat facts{};
  fstat(file(), &facts);
  return facts.st_size;
}

std::string Log::text_from(off_t offset) const {
  std::string text(std::max<off_t>(size() - offset, 0), '\0');
  text.resize(std::max<ssize_t>(pread(file(), text.data(), text.size(), offset), 0));
  return text;
}

std::string Log::since_mark(off_t most_bytes) const {
  return text_from(std::max(mark_, size() - most_bytes));
}

// A full disk is reported by the journal, which matters more.
void Log::add(const std::string& text) {
  [[maybe_unused]] const auto written = write(file(), text.data(), text.size());
}

void Log::start_again_with(const std::string& text) {
  earlier_ = 0;
  withdraw();
  add(heading_ + text);
  mark_ = std::ssize(heading_);
}

void Log::bound() {
  if (size() > kLongest) start_again_with("[...]" + text_from(size() - kKept));
}

void Log::drop_earlier() {
  if (earlier_ > 0) start_again_with(text_from(earlier_ + std::ssize(heading_)));
}

void Log::withdraw() { [[maybe_unused]] const int status = ftruncate(file(), earlier_); }

}  // namespace sdpa
