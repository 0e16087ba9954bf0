#include "bench/run/coordinator/worker_pool.h"

#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/utsname.h>

#include <algorithm>

#include "bench/base/files.h"
#include "bench/base/values.h"
#include "bench/config/backends.h"
#include "bench/device/builtin_backends.h"
#include "bench/device/open.h"
#include "bench/run/coordinator/environment.h"
#include "bench/run/coordinator/version.h"
#include "bench/verify/cache.h"

namespace sdpa {
namespace {

namespace fs = std::filesystem;

std::string worker_library() { return library_folder() / "libsdpa_worker.so"; }

std::vector<std::string> device_command() {
  return {library_folder() / "sdpa-worker", worker_library()};
}

FileDescriptor make_reference_file() {
  return {memfd_create("references", MFD_CLOEXEC), "cannot make the file of references"};
}

// Empty unless it is one of those that this kind of device cannot run.
std::string why_not_for_device(const BackendInfo& info, bool cuda) {
  if (kind_of(info) == BackendKind::native && !is_own_backend(info.use, cuda)) {
    return cuda ? "it runs only on the CPU" : "it runs only on CUDA";
  }
  return !cuda && needs_cuda(info) ? "it runs on GPUs only" : "";
}

bool is_users_code(const BackendInfo& info) {
  return kind_of(info) == BackendKind::library || kind_of(info) == BackendKind::script;
}

[[noreturn]] void refuse_device(const std::string& device, const std::string& why) {
  throw InputError(fmt::format("cannot use the device {}: {}", device, why));
}

void open_worker(BackendWorker& worker, const std::string& device) {
  const Reply reply = worker.client->open();
  // A GPU in an exclusive mode admits the first worker only.
  if (reply.open_failure == OpenFailure::no_gpu || reply.open_failure == OpenFailure::no_device)
    refuse_device(device, reply.reason);
  if (reply.bad_input || (kind_of(worker.info) != BackendKind::native &&
                          reply.open_failure == OpenFailure::load_error)) {
    throw InputError(fmt::format("backend {}: {}", worker.info.name, reply.reason));
  }
  if (reply.open_failure == OpenFailure::wrong_device) worker.info.required = false;
  worker.info.description = reply.description;
  worker.info.notes = reply.facts;
  worker.has_own_device = reply.has_own_device;
  if (reply.status == Status::ok) return;
  worker.info.unavailable = reply.reason;
  if (reply.open_failure == OpenFailure::load_error && device != "cpu")
    worker.info.unavailable += cure_for_cuda_load(library_folder(), worker.info.use);
  worker.absent = reply.status;
  worker.client.reset();
}

}  // namespace

std::optional<CudaFailure> probe_cuda(const std::string& device) {
  const FileDescriptor references = make_reference_file();
  // With `profile` it spends no time on CUPTI.
  const Reply reply =
      Client(device_command(), {.device = device, .mode = {.profile = true}}, references.get())
          .open();
  if (reply.status == Status::ok) return std::nullopt;
  return CudaFailure{reply.reason, reply.open_failure != OpenFailure::no_gpu};
}

std::string choose_device(const std::string& written) {
  if (!written.empty()) return name_of(parse_device(folded(written)));
  const auto failure = probe_cuda();
  if (!failure) return "cuda:0";
  if (!failure->gpu_is_there) return "cpu";
  throw InputError(
      fmt::format("cannot use the GPU: {}. To measure the CPU, pass --device cpu", failure->why));
}

WorkerPool::WorkerPool(const Setup& setup, const std::vector<BackendInfo>& backends,
                       const std::string& python, const LogOf& log_of)
    : references_(make_reference_file()),
      device_(device_command(), setup, references_.get()),
      screens_(setup, device_command(), references_.get()) {
  device_.launch();
  workers_.reserve(backends.size());
  for (const BackendInfo& info : backends) add_worker(info, setup, python, log_of);
  const Reply opened = device_.open();
  if (opened.status != Status::ok) refuse_device(setup.device, opened.reason);
  const auto no_native = opened.facts.find(kNoNativeBackends);
  for (BackendWorker& worker : workers_) {
    if (no_native != opened.facts.end() && is_own_backend(worker.info.use, true)) {
      worker.info.unavailable = no_native->second;
      worker.client.reset();
    }
    if (worker.client) open_worker(worker, setup.device);
  }
  utsname system{};
  uname(&system);
  environment_ = opened.facts;
  environment_.merge(steering_facts(std::ranges::any_of(backends, is_users_code)));
  environment_.insert({{"device_id", setup.device},
                       {"host", system.nodename},
                       {"version", program_version()},
                       {"commit", program_commit()}});
}

WorkerPool::~WorkerPool() { stop_all(); }

void WorkerPool::add_worker(BackendInfo info, Setup setup, const std::string& python,
                            const LogOf& log_of) {
  const BackendKind kind = kind_of(info);
  const bool cuda = setup.device != "cpu";
  const bool in_python = runs_in_python(info) ||
                         (setup.measure.caller == Caller::pytorch && library_call_of(info).empty());
  fs::path file = file_of(info);
  const std::string lack = why_not_for_device(info, cuda);
  info.required = info.required && lack.empty();
  // A vendor's adapter also tells whether its library is installed.
  if (kind == BackendKind::native || info.use.starts_with("torch.")) info.unavailable = lack;
  // On the CPU, a time without the call from Python would beat those with it unfairly.
  if (setup.measure.caller == Caller::pytorch && !in_python && !cuda && lack.empty())
    info.unavailable = "PyTorch cannot call it; to time it by itself, pass --set caller=harness";
  if (kind == BackendKind::native && info.unavailable.empty()) {
    file = builtin_backend_file(library_folder(), cuda, info.use);
    if (!fs::exists(file)) info.unavailable = "this build was made without it";
  }
  if (kind != BackendKind::python && info.unavailable.empty())
    info.hash = code_.add(file, info.name);
  const bool chosen = !info.python.empty() || !python.empty();
  if (info.python.empty()) info.python = python;
  if (!in_python) info.python.clear();

  BackendWorker& worker = workers_.emplace_back(std::move(info));
  if (!worker.info.unavailable.empty()) return;
  std::vector<std::string> command = device_command();
  command.push_back(file);
  if (in_python) {
    command = {chosen ? worker.info.python : "python3", library_folder() / "python/worker.py",
               worker_library(), worker.info.use};
  }
  setup.backend = worker.info.name;
  setup.options = worker.info.options;
  worker.client.emplace(command, setup, references_.get(),
                        log_of ? log_of(worker.info.name) : std::make_shared<Log>());
  if (is_users_code(worker.info)) worker.client->report_sources(code_, file.parent_path());
  if (worker.info.copy) worker.client->confine(worker.info);
  try {
    worker.client->launch();
  } catch (const InputError& error) {
    if (chosen || !in_python) throw;
    worker.info.unavailable = fmt::format("{}; name an interpreter with --python", error.what());
    worker.client.reset();
  }
}

std::vector<BackendInfo> WorkerPool::backends() const {
  std::vector<BackendInfo> infos;
  infos.reserve(workers_.size());
  for (const BackendWorker& worker : workers_) infos.push_back(worker.info);
  return infos;
}

double WorkerPool::cpu_seconds() const {
  double seconds = device_.cpu_seconds();
  for (const BackendWorker& worker : workers_)
    seconds += worker.client ? worker.client->cpu_seconds() : 0;
  return seconds;
}

void WorkerPool::begin_case() {
  clear_references(references_.get());
  screens_.begin_case();
}

void WorkerPool::stop_all() {
  std::vector<Client*> clients = screens_.clients();
  clients.push_back(&device_);
  for (BackendWorker& worker : workers_) {
    if (worker.client) clients.push_back(&*worker.client);
  }
  for (Client* client : clients) client->hang_up();
  for (Client* client : clients) client->await_exit();
}

// All have loaded before any is timed.
void WorkerPool::restart() {
  stop_all();
  for (BackendWorker& worker : workers_) {
    if (worker.client) worker.client->launch();
  }
  device_.open();
  for (BackendWorker& worker : workers_) {
    if (worker.client) worker.client->open_ahead();
  }
}

}  // namespace sdpa
