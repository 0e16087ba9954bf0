// The coordinator's side of a worker: starts it when needed, and holds it to its deadlines.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "bench/run/coordinator/process.h"
#include "bench/run/protocol.h"

namespace sdpa {

class Client {
 public:
  // `references` is the file of bench/verify/cache.h.
  Client(std::vector<std::string> command, Setup setup, int references);

  // Starts the process without waiting for it, so that several can load their libraries at once.
  void launch();
  // The reply to its opening.
  Reply open();
  // A crash or a missed deadline is a reply too. The worker is still when this returns.
  // Throws Interrupted.
  Reply ask(const Order& order);

  // The next order goes to a fresh process.
  void hang_up();
  void await_exit();

  double cpu_seconds() const { return process_ ? process_->cpu_seconds() : 0; }

  // All that it has printed, or the end of that.
  std::string log(std::size_t most_bytes) const;

 private:
  Reply exchange(const Order& order, Step step);
  Reply await_reply(Step step);
  Reply report_death(const Step& step);

  std::vector<std::string> command_;
  Setup setup_;
  int references_;
  FileDescriptor log_;
  off_t log_mark_ = 0;  // its length when the current case began
  std::unique_ptr<Process> process_;
  Channel channel_;
  bool opened_ = false;
};

}  // namespace sdpa
