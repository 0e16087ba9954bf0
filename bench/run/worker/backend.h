// The harness's side of the plugin ABI. A process has one backend.
#pragma once

#include <sdpa_bench/backend.h>

#include <stdexcept>
#include <string>
#include <vector>

#include "bench/results/result.h"

namespace sdpa {

// The backend reported an error.
class BackendError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Fields that the plugin's version lacks are null. Throws Unsupported where it is unavailable, and
// InputError for an option that it does not know or a file that is no plugin.
SdpaBackend load_backend(SdpaBackendEntry entry, DLDevice device, int threads,
                         const Facts& options);

// Throws Unsupported, OutOfMemory or BackendError, with the backend's reason.
void require_ok(SdpaStatus status, const char* function);
// The same for a case that it has prepared, when a refusal is an error.
void require_done(SdpaStatus status, const char* function);

// What the backend has noted since the last call.
Facts take_notes();
// The same for the paths that it has noted as "loaded_file".
std::vector<std::string> take_sources();

}  // namespace sdpa
