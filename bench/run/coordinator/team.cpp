#include "bench/run/coordinator/team.h"

#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/utsname.h>

#include <algorithm>
#include <cctype>

#include "bench/base/files.h"
#include "bench/config/backends.h"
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

void open_member(Member& member, const std::string& device) {
  Reply reply = member.client->open();
  // A GPU in an exclusive mode admits the first worker only.
  if (reply.no_device) refuse_device(device, reply.reason);
  if (reply.bad_input ||
      (kind_of(member.info) != BackendKind::native && reply.facts.contains("load_error"))) {
    throw InputError(fmt::format("backend {}: {}", member.info.name, reply.reason));
  }
  reply.facts.erase("load_error");
  if (reply.facts.erase("wrong_device") > 0) member.info.required = false;
  member.info.description = reply.description;
  member.info.notes = reply.facts;
  if (reply.status == Status::ok) return;
  member.info.unavailable = reply.reason;
  member.absent = reply.status;
  member.client.reset();
}

}  // namespace

std::optional<CudaFailure> probe_cuda(const std::string& device) {
  const FileDescriptor references = make_reference_file();
  // With `profile` it spends no time on CUPTI.
  const Reply reply =
      Client(device_command(), {.device = device, .profile = true}, references.get()).open();
  if (reply.status == Status::ok) return std::nullopt;
  return CudaFailure{reply.reason, !reply.no_gpu};
}

Team::Team(const Setup& setup, const std::vector<BackendInfo>& backends, const std::string& python,
           const LogOf& log_of)
    : references_(make_reference_file()),
      device_(device_command(), setup, references_.get()),
      screens_(setup, device_command(), references_.get()) {
  device_.launch();
  members_.reserve(backends.size());
  for (const BackendInfo& info : backends) add_member(info, setup, python, log_of);
  const Reply opened = device_.open();
  if (opened.status != Status::ok) refuse_device(setup.device, opened.reason);
  const auto no_native = opened.facts.find(kNoNativeBackends);
  for (Member& member : members_) {
    if (no_native != opened.facts.end() && is_own_backend(member.info.use, true)) {
      member.info.unavailable = no_native->second;
      member.client.reset();
    }
    if (member.client) open_member(member, setup.device);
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

Team::~Team() { dismiss(); }

void Team::add_member(BackendInfo info, Setup setup, const std::string& python,
                      const LogOf& log_of) {
  const BackendKind kind = kind_of(info);
  const bool cuda = setup.device != "cpu";
  const bool in_python = runs_in_python(info);
  fs::path file = file_of(info);
  const std::string lack = why_not_for_device(info, cuda);
  info.required = info.required && lack.empty();
  // A vendor's adapter also tells whether its library is installed.
  if (kind == BackendKind::native || info.use.starts_with("torch.")) info.unavailable = lack;
  if (kind == BackendKind::native && info.unavailable.empty()) {
    file = library_folder() / "backends" / (cuda ? "cuda" : "cpu") / (info.use + ".so");
    if (!fs::exists(file)) info.unavailable = "this build was made without it";
  }
  if (kind != BackendKind::python && info.unavailable.empty())
    info.hash = code_.add(file, info.name);
  const bool chosen = !info.python.empty() || !python.empty();
  if (info.python.empty()) info.python = python;
  if (!in_python) info.python.clear();

  Member& member = members_.emplace_back(std::move(info));
  if (!member.info.unavailable.empty()) return;
  std::vector<std::string> command = device_command();
  command.push_back(file);
  if (in_python) {
    command = {chosen ? member.info.python : "python3", library_folder() / "python/worker.py",
               worker_library(), member.info.use};
  }
  setup.backend = member.info.name;
  setup.options = member.info.options;
  member.client.emplace(command, setup, references_.get(),
                        log_of ? log_of(member.info.name) : std::make_shared<Log>());
  if (is_users_code(member.info)) member.client->report_sources(code_, file.parent_path());
  try {
    member.client->launch();
  } catch (const InputError& error) {
    if (chosen || !in_python) throw;
    member.info.unavailable = fmt::format("{}; name an interpreter with --python", error.what());
    member.client.reset();
  }
}

std::vector<BackendInfo> Team::backends() const {
  std::vector<BackendInfo> infos;
  infos.reserve(members_.size());
  for (const Member& member : members_) infos.push_back(member.info);
  return infos;
}

double Team::cpu_seconds() const {
  double seconds = device_.cpu_seconds();
  for (const Member& member : members_) seconds += member.client ? member.client->cpu_seconds() : 0;
  return seconds;
}

void Team::begin_case() {
  clear_references(references_.get());
  screens_.begin_case();
}

void Team::dismiss() {
  std::vector<Client*> clients = screens_.clients();
  clients.push_back(&device_);
  for (Member& member : members_) {
    if (member.client) clients.push_back(&*member.client);
  }
  for (Client* client : clients) client->hang_up();
  for (Client* client : clients) client->await_exit();
}

// All have loaded before any is timed.
void Team::restart() {
  dismiss();
  for (Member& member : members_) {
    if (member.client) member.client->launch();
  }
  device_.open();
  for (Member& member : members_) {
    if (member.client) member.client->open_ahead();
  }
}

std::string file_name_for(const std::string& text) {
  constexpr std::size_t kLongest = 100;
  std::string name = text.substr(0, kLongest);
  for (char& letter : name) {
    if (std::isalnum(letter & 0xff) == 0 && letter != '-' && letter != '.') letter = '_';
  }
  if (name.starts_with('.') || name.starts_with('-')) name[0] = '_';
  return name == text && !name.empty() ? name : name + "-" + digest(text).substr(0, 8);
}

}  // namespace sdpa
