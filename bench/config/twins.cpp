#include "bench/config/twins.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "bench/base/errors.h"
#include "bench/base/files.h"
#include "bench/config/backends.h"
#include "bench/config/project.h"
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

fs::path project_folder(const char* flag, const fs::path& written) {
  const fs::path folder = expand_home(written);
  if (fs::is_directory(folder)) return fs::canonical(folder);
  throw InputError(fmt::format("{}: {} is no folder", flag, written.string()));
}

// Its file, from the top of the project.
fs::path name_in(const ProjectCopy& copy, const BackendInfo& backend) {
  const fs::path file = file_of(backend);
  if (const auto place = place_in(copy, file)) return place->lexically_relative(copy.folder);
  // From outside the project, a path that leads nowhere may be meant from its top.
  const fs::path name = file.lexically_relative(fs::current_path());
  if (!fs::exists(file) && is_within(file, fs::current_path())) return name;
  throw InputError(fmt::format("backend {}: {} is outside the project {}, so it has no old version",
                               backend.name, file.string(), copy.project.string()));
}

// Unavailable where the copy lacks the file.
BackendInfo in_copy(BackendInfo backend, const fs::path& name, const ProjectCopy& copy) {
  const fs::path file = copy.folder / name;
  backend.use.replace(0, file_of(backend).native().size(), file);
  backend.copy = copy;
  if (!fs::is_regular_file(file)) {
    backend.unavailable = fmt::format("there is no {} in {}", name.string(), copy.folder.string());
  } else if (!is_within(fs::canonical(file), copy.folder) && copy.folder != copy.project) {
    throw InputError(fmt::format("backend {}: {} is a link to {}, which is outside that copy",
                                 backend.name, file.string(), fs::canonical(file).string()));
  }
  return backend;
}

}  // namespace

void place_in_copies(std::vector<BackendInfo>& backends, const ProjectArguments& project,
                     const fs::path& against) {
  const fs::path top = project_folder("--project", project.folder);
  const ProjectCopy now{top,
                        project.copy.empty() ? top : project_folder("--project-copy", project.copy),
                        against.empty() ? fs::path() : project_folder("--against", against)};
  if (now.other == now.folder) throw InputError("--against: both sides are " + now.folder.string());
  std::vector<BackendInfo> all;
  std::string lack =
      "none of this run's backends is a file of the project; name one, as by "
      "--backend mine=./build/libmine.so or mine=./kernel.py:attention";
  bool is_enough = false;
  for (const BackendInfo& backend : backends) {
    if (kind_of(backend) == BackendKind::native || kind_of(backend) == BackendKind::python) {
      all.push_back(backend);
      continue;
    }
    if (backend.name.ends_with(kBaseSuffix))
      throw InputError(
          fmt::format("backend {}: --project keeps that name for a twin", backend.name));
    const fs::path name = name_in(now, backend);
    const BackendInfo placed = in_copy(backend, name, now);
    if (!placed.unavailable.empty()) {
      throw InputError(fmt::format("backend {}: {}. It must be a source file, or made by the build",
                                   backend.name, placed.unavailable));
    }
    if (!against.empty()) {
      BackendInfo& twin = all.emplace_back(in_copy(backend, name, {top, now.other, now.folder}));
      twin.name += kBaseSuffix;
      lack = fmt::format("backend {} has no old version: {}", backend.name, twin.unavailable);
    }
    is_enough = is_enough || against.empty() || all.back().unavailable.empty();
    all.push_back(placed);
  }
  if (!is_enough) throw InputError(lack);
  backends = std::move(all);
}

void add_twins(std::vector<BackendInfo>& backends, const fs::path& against, bool cuda) {
  const fs::path path = fs::absolute(against);
  const fs::path plugins = path / "lib/sdpa-bench/backends";
  const fs::path python = fs::is_directory(path) ? path / "bin/python" : path;
  const bool is_build = fs::is_directory(plugins);
  if (!is_build && !fs::is_regular_file(python)) {
    throw InputError(fmt::format(
        "--against: {} is neither a build folder of sdpa-bench, nor a Python or its environment. "
        "For a copy of your own project, add --project",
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
