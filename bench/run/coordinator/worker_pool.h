// The workers of a run: one for each backend, and one that only has the device.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "bench/run/coordinator/screens.h"

namespace sdpa {

struct BackendWorker {
  BackendInfo info;
  std::optional<Client> client;         // empty where the backend could not be loaded
  Status absent = Status::unsupported;  // the status of its results then
  bool has_own_device = false;
};

struct CudaFailure {
  std::string why;
  bool gpu_is_there = false;
};

// Empty where the CUDA device can be used.
std::optional<CudaFailure> probe_cuda(const std::string& device = "cuda");

// "cpu" or "cuda:N". Where nothing is `written`, CUDA if there is one. Throws InputError.
std::string choose_device(const std::string& written);

using LogOf = std::function<std::shared_ptr<Log>(const std::string& backend)>;

class WorkerPool {
 public:
  // `python` serves the backends that name no interpreter; empty for the one on PATH. Throws
  // InputError for a missing device, an unknown option, or a file that is no plugin. Without
  // `log_of`, what backends print stays in memory.
  WorkerPool(const Setup& setup, const std::vector<BackendInfo>& backends,
             const std::string& python, const LogOf& log_of = {});
  WorkerPool(const WorkerPool&) = delete;
  WorkerPool& operator=(const WorkerPool&) = delete;
  ~WorkerPool();

  std::vector<BackendWorker>& workers() { return workers_; }
  std::vector<BackendInfo> backends() const;
  const Facts& environment() const { return environment_; }
  Client& device() { return device_; }
  CodeWatch& code() { return code_; }
  Screens& screens() { return screens_; }
  // The processor time of all workers that are alive.
  double cpu_seconds() const;

  void begin_case();
  // The next requests go to fresh processes.
  void restart();

 private:
  void add_worker(BackendInfo info, Setup setup, const std::string& python, const LogOf& log_of);
  void stop_all();

  CodeWatch code_;
  FileDescriptor references_;
  Client device_;
  Screens screens_;
  std::vector<BackendWorker> workers_;
  Facts environment_;
};

}  // namespace sdpa
