// Stands between the harness and the plugin that the option `plugin` names, and calls that as a
// later harness would: every struct has grown, and each problem has a tensor with a new role.
#include <dlfcn.h>
#include <sdpa_bench/backend.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <vector>

namespace {

constexpr std::int32_t kNewRole = 1000;

// A copy of as much as `given` says that it has, followed by `filler`.
template <class Struct>
Struct extended(const Struct* given, int filler) {
  Struct copy;
  std::memset(&copy, filler, sizeof copy);
  std::memcpy(&copy, given, std::min<std::size_t>(given->size, sizeof copy));
  copy.size = sizeof copy;
  return copy;
}

template <class Struct>
Struct grown(const Struct* given) {
  return extended(given, 0xab);
}

struct Case {
  explicit Case(const SdpaProblem* given) : problem(grown(given)) {
    SdpaTensor& unknown = tensors.emplace_back(grown(given->tensors[0]));
    unknown.role = kNewRole;
    std::memset(&unknown.dl, 0xab, sizeof unknown.dl);
    for (int i = 0; i < given->tensor_count; ++i) tensors.push_back(grown(given->tensors[i]));
    for (const SdpaTensor& tensor : tensors) pointers.push_back(&tensor);
    problem.tensors = pointers.data();
    problem.tensor_count = static_cast<std::int32_t>(pointers.size());
  }

  SdpaProblem problem;
  std::vector<SdpaTensor> tensors;
  std::vector<const SdpaTensor*> pointers;
  void* plan = nullptr;
};

SdpaBackend plugin;

SdpaStatus accept(const SdpaProblem* problem) {
  const Case c(problem);
  return plugin.accept ? plugin.accept(&c.problem) : SDPA_OK;
}

SdpaStatus prepare(const SdpaProblem* problem, void** plan) {
  auto c = std::make_unique<Case>(problem);
  const SdpaStatus status = plugin.prepare(&c->problem, &c->plan);
  if (status == SDPA_OK) *plan = c.release();
  return status;
}

SdpaStatus run(void* plan, const SdpaCall* call) {
  const SdpaCall longer = grown(call);
  return plugin.run(static_cast<Case*>(plan)->plan, &longer);
}

void release(void* plan) {
  const std::unique_ptr<Case> c(static_cast<Case*>(plan));
  if (plugin.release) plugin.release(c->plan);
}

}  // namespace

const SdpaBackend* sdpa_backend(const SdpaHost* given) {
  static const SdpaHost host = grown(given);
  const char* path = host.option("plugin");
  void* library = path ? dlopen(path, RTLD_NOW) : nullptr;
  void* entry = library ? dlsym(library, "sdpa_backend") : nullptr;
  if (!entry) {
    host.explain("the option plugin must name a plugin");
    return nullptr;
  }
  const SdpaBackend* loaded = reinterpret_cast<SdpaBackendEntry>(entry)(&host);
  if (!loaded) return nullptr;
  plugin = extended(loaded, 0);
  static const SdpaBackend backend{
      sizeof backend, SDPA_ABI_VERSION, plugin.description, plugin.features, accept, prepare, run,
      release};
  return &backend;
}
