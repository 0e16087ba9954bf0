#include "bench/config/twins.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "bench/base/errors.h"
#include "bench/config/backends.h"
#include "bench/results/pairing.h"

namespace sdpa {
namespace {

namespace fs = std::filesystem;

std::optional<BackendInfo> in_build(BackendInfo backend, const fs::path& plugins) {
  if (kind_of(backend) != BackendKind::native) return {};
  backend.use = plugins / (backend.use + ".so");
  return fs::exists(backend.use) ? std::optional(backend) : std::nullopt;
}

std::optional<BackendInfo> in_python(BackendInfo backend, const fs::path& python) {
  const BackendKind kind = kind_of(backend);
  backend.python = python;
  return kind == BackendKind::python || kind == BackendKind::script ? std::optional(backend)
                                                                    : std::nullopt;
}

}  // namespace

void add_twins(std::vector<BackendInfo>& backends, const fs::path& against, bool cuda) {
  const fs::path path = fs::absolute(against);
  const fs::path plugins = path / "lib/sdpa-bench/backends";
  const fs::path python = fs::is_directory(path) ? path / "bin/python" : path;
  const bool is_build = fs::is_directory(plugins);
  if (!is_build && !fs::is_regular_file(python)) {
    throw InputError(fmt::format(
        "--against: {} is neither a build folder of sdpa-bench, nor a Python or its environment",
        against.string()));
  }
  std::vector<BackendInfo> all;
  for (const BackendInfo& backend : backends) {
    const std::string name = backend.name + std::string(kBaseSuffix);
    auto twin = is_build ? in_build(backend, plugins / (cuda ? "cuda" : "cpu"))
                         : in_python(backend, python);
    const bool is_paired = backend.name.ends_with(kBaseSuffix) ||
                           std::ranges::count(backends, name, &BackendInfo::name) > 0;
    if (twin && !is_paired) all.emplace_back(std::move(*twin)).name = name;
    all.push_back(backend);
  }
  if (all.size() == backends.size()) {
    throw InputError(fmt::format("--against: {} has another version of none of this run's backends",
                                 against.string()));
  }
  backends = std::move(all);
}

}  // namespace sdpa
