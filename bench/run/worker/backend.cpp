#include "bench/run/worker/backend.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <set>
#include <utility>

#include "bench/base/errors.h"
#include "bench/base/values.h"
#include "bench/verify/subject.h"

namespace sdpa {
namespace {

constexpr std::size_t kLongestText = 16 << 10;

// The ABI's callbacks carry no context, and may come from any thread.
struct HostState {
  std::mutex mutex;
  SdpaHost host{.device = {kDLCPU, 0}};
  Facts options;
  std::set<std::string> asked;
  std::string reason;
  Facts notes;
  std::vector<std::string> sources;
};

HostState& state() {
  static HostState only;
  return only;
}

std::string bounded_text(const char* text) {
  return text ? std::string(text, strnlen(text, kLongestText)) : "";
}

const char* option(const char* key) {
  const std::scoped_lock lock(state().mutex);
  state().asked.insert(bounded_text(key));
  const auto found = state().options.find(bounded_text(key));
  return found == state().options.end() ? nullptr : found->second.c_str();
}

void explain(const char* reason) {
  const std::scoped_lock lock(state().mutex);
  state().reason = bounded_text(reason);
}

void note(const char* key, const char* value) {
  const std::scoped_lock lock(state().mutex);
  if (bounded_text(key) == "loaded_file") {
    state().sources.push_back(bounded_text(value));
  } else {
    state().notes[bounded_text(key)] = bounded_text(value);
  }
}

std::string take_reason(const std::string& otherwise) {
  const std::scoped_lock lock(state().mutex);
  return state().reason.empty() ? otherwise : std::exchange(state().reason, "");
}

void refuse_unknown_options() {
  state().asked.insert(kAccuracyOption);
  const std::vector<std::string_view> known(state().asked.begin(), state().asked.end());
  for (const auto& [key, value] : state().options) {
    if (state().asked.contains(key)) continue;
    throw InputError(fmt::format("unknown option '{}'{}", key, suggestion(key, known)));
  }
}

}  // namespace

SdpaBackend load_backend(SdpaBackendEntry entry, DLDevice device, int threads,
                         const Facts& options) {
  state().options = options;
  state().host = {sizeof(SdpaHost), SDPA_ABI_VERSION, device, threads, option, explain, note};
  const SdpaBackend* given = entry(&state().host);
  if (!given) throw Unsupported(take_reason("it is unavailable, and gives no reason"));
  if (given->abi_version > SDPA_ABI_VERSION) {
    throw InputError(fmt::format("its ABI version {} is newer than this program's, {}",
                                 given->abi_version, SDPA_ABI_VERSION));
  }
  SdpaBackend backend{};
  std::memcpy(&backend, given, std::min<std::size_t>(given->size, sizeof backend));
  if (!backend.prepare || !backend.run) {
    throw InputError("its SdpaBackend needs size, prepare and run");
  }
  refuse_unknown_options();
  return backend;
}

void require_ok(SdpaStatus status, const char* function) {
  if (status == SDPA_OK) return;
  const std::string reason =
      take_reason(fmt::format("{} returned {}, and gave no reason", function, status));
  if (status == SDPA_UNSUPPORTED) throw Unsupported(reason);
  if (status == SDPA_OUT_OF_MEMORY) throw OutOfMemory(reason);
  throw BackendError(reason);
}

void require_done(SdpaStatus status, const char* function) {
  if (status != SDPA_UNSUPPORTED) return require_ok(status, function);
  throw BackendError(fmt::format("{} refused a case that it had accepted: {}", function,
                                 take_reason("it gave no reason")));
}

std::vector<std::string> take_sources() {
  const std::scoped_lock lock(state().mutex);
  return std::exchange(state().sources, {});
}

Facts take_notes() {
  const std::scoped_lock lock(state().mutex);
  return std::exchange(state().notes, {});
}

}  // namespace sdpa
