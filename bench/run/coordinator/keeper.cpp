#include "bench/run/coordinator/keeper.h"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <vector>

#include "bench/device/host.h"

namespace sdpa {
namespace {

// The entries of a folder of /proc that are numbers.
std::vector<int> numbers_in(const char* folder) {
  std::vector<int> numbers;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    if (const auto number = leading_integer(entry.path().filename().string()))
      numbers.push_back(static_cast<int>(*number));
  }
  return numbers;
}

void tell(int events, int value) { send(events, &value, sizeof value, MSG_NOSIGNAL); }

// Returns whether the worker has ended by itself.
bool report_until_the_end(pid_t worker, int events) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGCHLD);
  sigaddset(&signals, SIGTERM);
  do {
    int status = 0;
    for (pid_t child = 0; (child = waitpid(-1, &status, WNOHANG | WUNTRACED)) > 0;) {
      if (child != worker) continue;
      tell(events, status);
      if (!WIFSTOPPED(status)) return true;
    }
  } while (sigwaitinfo(&signals, nullptr) != SIGTERM);
  return false;
}

// Orphans become this process's children, even those that have left the worker's group.
void kill_children() {
  while (waitpid(-1, nullptr, WNOHANG) >= 0) {
    std::vector<pid_t> killed;
    for (const pid_t pid : numbers_in("/proc")) {
      const std::string parent = field("/proc/" + std::to_string(pid) + "/status", "PPid");
      if (leading_integer(parent) == getpid() && kill(pid, SIGKILL) == 0) killed.push_back(pid);
    }
    if (killed.empty()) return;
    for (const pid_t pid : killed) waitpid(pid, nullptr, 0);
  }
}

}  // namespace

void become_keeper(pid_t coordinator) {
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, nullptr);
  std::signal(SIGCHLD, SIG_DFL);  // ignored, it would take the wait statuses with it
  setpgid(0, 0);
  prctl(PR_SET_NAME, "sdpa-keeper");
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  if (getppid() != coordinator) _exit(1);
}

void keep(pid_t worker, int events) {
  for (const int file : numbers_in("/proc/self/fd")) {
    if (file != events) close(file);
  }
  tell(events, worker);
  if (!report_until_the_end(worker, events)) {
    kill(worker, SIGKILL);
    kill(-worker, SIGKILL);
    waitpid(worker, nullptr, 0);
  }
  kill_children();
  _exit(0);
}

}  // namespace sdpa
