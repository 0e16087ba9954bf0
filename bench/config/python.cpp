#include "bench/config/python.h"

#include <fmt/format.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <system_error>

#include "bench/base/errors.h"
#include "bench/base/file_descriptor.h"
#include "bench/base/files.h"
#include "bench/base/values.h"

namespace sdpa {
namespace {

// Unlike a pipe, it never blocks the process that writes to it.
class MemoryFile {
 public:
  explicit MemoryFile(std::string_view bytes = "")
      : file_(memfd_create("python", MFD_CLOEXEC), "cannot start Python") {
    if (pwrite(file_.get(), bytes.data(), bytes.size(), 0) != std::ssize(bytes))
      throw std::system_error(errno, std::generic_category(), "cannot start Python");
  }

  int descriptor() const { return file_.get(); }
  std::string text() const {
    return read_file(fmt::format("/proc/self/fd/{}", file_.get()), std::uintmax_t{1} << 30);
  }

 private:
  FileDescriptor file_;
};

std::string last_line_of(const std::string& text) {
  Words lines = split(text, "\n");
  std::erase(lines, "");
  return lines.empty() ? "" : ": " + clip(one_line(lines.back()), 300);
}

}  // namespace

// Not made canonical: a virtual environment's interpreter is a link.
std::string interpreter_of(const std::string& written) {
  if (written.find('/') == std::string::npos) return written;
  const std::filesystem::path path = std::filesystem::absolute(expand_home(written));
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored) ? path / "bin/python" : path;
}

std::string ask_python(const std::string& interpreter, const std::string& script,
                       const Words& arguments, std::string_view input) {
  Words command{interpreter.empty() ? "python3" : interpreter,
                library_folder() / "python" / script};
  command.insert(command.end(), arguments.begin(), arguments.end());
  std::vector<char*> words;
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);

  const std::array<MemoryFile, 3> streams{MemoryFile(input), MemoryFile(), MemoryFile()};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int stream = 0; stream < std::ssize(streams); ++stream)
    posix_spawn_file_actions_adddup2(&actions, streams[stream].descriptor(), stream);
  pid_t child = 0;
  const int failure = posix_spawnp(&child, words[0], &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (failure != 0) {
    throw InputError(fmt::format("cannot start {}: {}; name an interpreter with --python",
                                 command[0], std::strerror(failure)));
  }
  int status = -1;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  if (status == 0) return streams[STDOUT_FILENO].text();
  throw InputError(
      fmt::format("{} failed{}{}", command[0],
                  WIFSIGNALED(status) ? fmt::format(" ({})", strsignal(WTERMSIG(status))) : "",
                  last_line_of(streams[STDERR_FILENO].text())));
}

}  // namespace sdpa
