#include "bench/results/pairing.h"

#include "bench/results/conditions.h"

namespace sdpa {

std::string partner_of(const Run& run, const std::string& backend) {
  if (backend.ends_with(kBaseSuffix)) return "";
  std::string twin = backend + std::string(kBaseSuffix);
  if (find_backend(run, twin)) return twin;
  return backend == run.baseline ? "" : run.baseline;
}

std::vector<std::string> ungated_backends(const Run& run) {
  std::vector<std::string> names;
  for (const BackendInfo& backend : run.backends) {
    if (partner_of(run, backend.name).empty() && backend.name != run.baseline &&
        !backend.name.ends_with(kBaseSuffix))
      names.push_back(backend.name);
  }
  return names;
}

bool is_twin(const Run& run, const std::string& backend) {
  return run.threshold && backend.ends_with(kBaseSuffix) &&
         find_backend(run, backend.substr(0, backend.size() - kBaseSuffix.size()));
}

}  // namespace sdpa
