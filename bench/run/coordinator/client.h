// The coordinator's side of a worker: starts it when needed, and holds it to its deadlines.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "bench/run/coordinator/code_watch.h"
#include "bench/run/coordinator/confinement.h"
#include "bench/run/coordinator/log.h"
#include "bench/run/coordinator/process.h"
#include "bench/run/protocol.h"

namespace sdpa {

class Client {
 public:
  // `references` is the file of bench/verify/cache.h.
  Client(std::vector<std::string> command, Setup setup, int references,
         std::shared_ptr<Log> log = std::make_shared<Log>());

  // From now on `watch` gets the files that the worker has loaded. `folder` is the backend's.
  void report_sources(CodeWatch& watch, std::filesystem::path folder);
  // From now on a reply throws InputError if the worker has left its copy of the project.
  void confine(const BackendInfo& backend) { confinement_.emplace(backend); }

  // Starts the process without waiting for it, so that several can load their libraries at once.
  void launch();
  // The reply to its opening.
  Reply open();
  // The same, where a failure is the reply to the next request.
  void open_ahead();
  // A crash or a missed deadline is a reply too. The worker is still when this returns.
  // Throws Interrupted.
  Reply ask(const Request& request);

  // The next request goes to a fresh process.
  void hang_up();
  void await_exit();

  double cpu_seconds() const { return process_ ? process_->cpu_seconds() : 0; }

 private:
  Reply exchange(const Request& request, Step step);
  void add_sources(const Reply& reply);
  Reply await_reply(Step step);
  Reply report_death(const Step& step);

  std::vector<std::string> command_;
  Setup setup_;
  int references_;
  std::shared_ptr<Log> log_;  // marked where the current case began
  CodeWatch* watch_ = nullptr;
  std::filesystem::path folder_;
  std::optional<Confinement> confinement_;
  std::unique_ptr<Process> process_;
  Channel channel_;
  std::optional<Reply> failed_opening_;
  bool opened_ = false;
  bool was_available_ = false;
};

}  // namespace sdpa
