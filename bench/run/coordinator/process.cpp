#include "bench/run/coordinator/process.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <fstream>
#include <thread>

#include "bench/run/protocol.h"
#include "bench/tensor/errors.h"

namespace sdpa {
namespace {

// Runs in the child, whose parent has one thread. `files` become its descriptors 0 to 4.
[[noreturn]] void become(const std::vector<std::string>& command, const Facts& variables,
                         std::array<int, 5> files, pid_t parent, int failure_pipe) {
  static_assert(kSocketFile == 3 && kReferenceFile == 4);
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(1);
  failure_pipe = fcntl(failure_pipe, F_DUPFD_CLOEXEC, 10);
  for (int& file : files) file = fcntl(file, F_DUPFD_CLOEXEC, 10);
  for (int target = 0; target < std::ssize(files); ++target) dup2(files[target], target);
  std::ofstream("/proc/self/oom_score_adj") << 1000;  // if memory runs out, the worker goes first
  std::signal(SIGPIPE, SIG_DFL);
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  execvp(arguments[0], arguments.data());
  const int cause = errno;
  [[maybe_unused]] const auto written = write(failure_pipe, &cause, sizeof cause);
  _exit(127);
}

std::array<FileDescriptor, 2> socket_pair() {
  std::array<int, 2> ends{-1, -1};
  socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data());
  return {{{ends[0], "cannot make a socket"}, {ends[1], "cannot make a socket"}}};
}

}  // namespace

Process::Process(const std::vector<std::string>& command, const Facts& variables, int log,
                 int references) {
  auto [ours, theirs] = socket_pair();
  auto [failure, failure_writer] = socket_pair();
  const FileDescriptor nothing(open("/dev/null", O_RDONLY | O_CLOEXEC), "cannot open /dev/null");
  const pid_t parent = getpid();
  pid_ = fork();
  if (pid_ < 0) throw std::system_error(errno, std::generic_category(), "cannot start a worker");
  if (pid_ == 0) {
    become(command, variables, {nothing.get(), log, log, theirs.get(), references}, parent,
           failure_writer.get());
  }
  failure_writer = {};
  int cause = 0;
  if (read(failure.get(), &cause, sizeof cause) > 0) {
    waitpid(pid_, nullptr, 0);
    throw InputError(fmt::format("cannot start {}: {}", command[0], std::strerror(cause)));
  }
  socket_ = std::move(ours);
}

Process::~Process() {
  kill(-pid_, SIGKILL);
  if (!status_) waitpid(pid_, nullptr, 0);
}

double Process::cpu_seconds() const {
  clockid_t clock = 0;
  timespec time{};
  if (clock_getcpuclockid(pid_, &clock) == 0) clock_gettime(clock, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

void Process::pause() const {
  kill(-pid_, SIGSTOP);
  siginfo_t info{};
  waitid(P_PID, pid_, &info, WSTOPPED | WEXITED | WNOWAIT);
}

void Process::resume() const { kill(-pid_, SIGCONT); }

void Process::hang_up() {
  resume();
  socket_ = {};
}

std::optional<int> Process::wait_for(double seconds) {
  const double until_us = now_us() + seconds * 1e6;
  while (!status_) {
    int status = 0;
    if (waitpid(pid_, &status, WNOHANG) == pid_) status_ = status;
    if (status_ || now_us() >= until_us) break;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return status_;
}

}  // namespace sdpa
