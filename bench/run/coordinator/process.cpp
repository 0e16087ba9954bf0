#include "bench/run/coordinator/process.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <fstream>

#include "bench/base/errors.h"
#include "bench/run/coordinator/interrupt.h"
#include "bench/run/coordinator/keeper.h"
#include "bench/run/protocol.h"

namespace sdpa {
namespace {

constexpr int kWaitMs = 50;

// Runs in the child, whose parent has one thread. `files` become its descriptors 0 to 4.
[[noreturn]] void become(const std::vector<std::string>& command, const Facts& variables,
                         const std::string& folder, std::array<int, 5> files, pid_t parent,
                         int failure_pipe) {
  static_assert(kSocketFile == 3 && kReferenceFile == 4);
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(1);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  failure_pipe = fcntl(failure_pipe, F_DUPFD_CLOEXEC, 10);
  for (int& file : files) file = fcntl(file, F_DUPFD_CLOEXEC, 10);
  for (int target = 0; target < std::ssize(files); ++target) dup2(files[target], target);
  std::ofstream("/proc/self/oom_score_adj") << 1000;  // if memory runs out, the worker goes first
  std::signal(SIGPIPE, SIG_DFL);
  clearenv();
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  if (folder.empty() || chdir(folder.c_str()) == 0) execvp(arguments[0], arguments.data());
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

Process::Process(const std::vector<std::string>& command, const Facts& variables,
                 const std::string& folder, int log, int references) {
  auto [ours, theirs] = socket_pair();
  auto [failure, failure_writer] = socket_pair();
  const FileDescriptor nothing(open("/dev/null", O_RDONLY | O_CLOEXEC), "cannot open /dev/null");
  auto [events, events_writer] = socket_pair();
  const pid_t coordinator = getpid();
  keeper_ = fork();
  if (keeper_ < 0) throw std::system_error(errno, std::generic_category(), "cannot start a worker");
  if (keeper_ == 0) {
    become_keeper(coordinator);
    const pid_t keeper = getpid();
    const pid_t worker = fork();
    if (worker < 0) _exit(1);
    if (worker > 0) keep(worker, events_writer.get());
    become(command, variables, folder, {nothing.get(), log, log, theirs.get(), references}, keeper,
           failure_writer.get());
  }
  failure_writer = {};
  events_writer = {};
  int cause = EAGAIN;
  if (read(events.get(), &pid_, sizeof pid_) <= 0 ||
      read(failure.get(), &cause, sizeof cause) > 0) {
    waitpid(keeper_, nullptr, 0);
    throw InputError(fmt::format("cannot start {}: {}", command[0], std::strerror(cause)));
  }
  socket_ = std::move(ours);
  events_ = std::move(events);
}

Process::~Process() {
  kill(keeper_, SIGTERM);
  waitpid(keeper_, nullptr, 0);
}

// The worker dies with its keeper.
std::optional<int> Process::next_status(int wait_ms) {
  pollfd events{events_.get(), POLLIN};
  if (status_ || poll(&events, 1, wait_ms) <= 0) return status_;
  int status = 0;
  if (read(events_.get(), &status, sizeof status) <= 0) status = W_EXITCODE(0, SIGKILL);
  if (!WIFSTOPPED(status)) status_ = status;
  return status;
}

double Process::cpu_seconds() const {
  clockid_t clock = 0;
  timespec time{};
  if (clock_getcpuclockid(pid_, &clock) == 0) clock_gettime(clock, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

void Process::pause() {
  while (next_status(0) && !status_) continue;
  // A SIGCONT from outside, as when a scheduler resumes the job, cancels a stop not yet seen.
  do {
    kill(-pid_, SIGSTOP);
  } while (!next_status(kWaitMs) && !was_interrupted());
}

void Process::resume() const { kill(-pid_, SIGCONT); }

void Process::hang_up() {
  resume();
  socket_ = {};
}

std::optional<int> Process::wait_for(double seconds) {
  const double until_us = now_us() + seconds * 1e6;
  do {
    next_status(seconds > 0 ? kWaitMs : 0);
  } while (!status_ && now_us() < until_us && !was_interrupted());
  return status_;
}

}  // namespace sdpa
