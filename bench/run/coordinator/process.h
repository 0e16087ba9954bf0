// A worker's process. It leads a group of its own, and dies with the coordinator, as do its
// children.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "bench/base/file_descriptor.h"
#include "bench/results/result.h"

namespace sdpa {

class Process {
 public:
  // `variables` are its whole environment. It starts in `folder` unless that is empty, and its
  // stdout and stderr go to `log`. Throws InputError where the program cannot be started.
  Process(const std::vector<std::string>& command, const Facts& variables,
          const std::string& folder, int log, int references);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  int socket() const { return socket_.get(); }

  pid_t pid() const { return pid_; }
  double cpu_seconds() const;

  // Returns once all its threads are still.
  void pause();
  void resume() const;

  // Asks it to exit, so that a profiler inside it can write what it holds.
  void hang_up();
  // Its wait status, once it has ended. An interruption ends the wait.
  std::optional<int> wait_for(double seconds);

 private:
  // The next that the keeper reports within so long.
  std::optional<int> next_status(int wait_ms);

  FileDescriptor socket_;
  FileDescriptor events_;
  pid_t keeper_ = 0;
  pid_t pid_ = 0;
  std::optional<int> status_;
};

}  // namespace sdpa
