#include "bench/run/coordinator/code_watch.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <set>
#include <utility>

#include "bench/tensor/files.h"

namespace sdpa {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kShortDigest = 12;
// Parts of a path: a hidden folder, an installed package, and the cache of torch.compile.
constexpr std::array kNotOwn{"/.", "-packages/", "/torchinductor_"};

}  // namespace

CodeWatch::Stamp CodeWatch::stamp_of(const std::string& file) {
  struct stat facts{};
  if (stat(file.c_str(), &facts) != 0) return {};
  return {static_cast<std::int64_t>(facts.st_ino), facts.st_size, facts.st_ctim.tv_sec,
          facts.st_ctim.tv_nsec};
}

std::string CodeWatch::add(const fs::path& file, const std::string& backend) {
  if (!files_.contains(file))
    files_.emplace(file, Watched{stamp_of(file), file_digest(file), backend});
  return files_.at(file).digest;
}

// This process keeps its own code, whatever happens to its file.
std::string CodeWatch::add_program() {
  std::set<fs::path> parts{library_folder() / "sdpa-worker",
                           library_folder() / "libsdpa_worker.so"};
  for (const char* folder : {"devices", "python"}) {
    std::error_code ignored;
    for (const fs::path& file :
         fs::recursive_directory_iterator(library_folder() / folder, ignored)) {
      if (file.extension() == ".so" || file.extension() == ".py") parts.insert(file);
    }
  }
  std::string digests = file_digest("/proc/self/exe");
  for (const fs::path& part : parts) digests += add(part);
  return digest(digests).substr(0, kShortDigest);
}

void CodeWatch::add_source(const std::string& file, const std::string& backend) {
  std::error_code ignored;
  if (files_.contains(file) || !fs::is_regular_file(file, ignored)) return;
  new_sources_[file] = add(file, backend).substr(0, kShortDigest);
  files_.at(file).is_source = true;
}

void CodeWatch::restore_sources(const Facts& sources) {
  for (const auto& [file, sum] : sources) {
    files_[file] = {.digest = sum, .backend = files_[file].backend, .is_source = true};
    new_sources_.erase(file);
  }
}

Facts CodeWatch::take_new_sources() { return std::exchange(new_sources_, {}); }

std::string CodeWatch::change() {
  for (auto& [file, watched] : files_) {
    const Stamp stamp = stamp_of(file);
    if (stamp == watched.stamp || (watched.is_source && stamp == Stamp{})) continue;
    if (stamp == Stamp{} || !file_digest(file).starts_with(watched.digest)) {
      return watched.backend.empty()
                 ? file + " changed"
                 : fmt::format("the backend {} changed ({})", watched.backend, file);
    }
    watched.stamp = stamp;
  }
  return "";
}

std::vector<std::string> own_libraries(std::vector<std::string> libraries, const fs::path& folder,
                                       pid_t process) {
  if (libraries.empty()) return {};
  std::error_code ignored;
  const std::string start = fs::canonical(folder, ignored) / "";
  const fs::path program = fs::read_symlink(fmt::format("/proc/{}/exe", process), ignored);
  const std::array<std::string, 5> system{"/usr/", "/lib", "/opt/", library_folder() / "",
                                          program.parent_path().parent_path() / "lib/"};
  const auto is_own = [&](const std::string& path) {
    const auto is_below = [&](const std::string& top) { return path.starts_with(top); };
    if (!is_below(start) && std::ranges::any_of(system, is_below)) return false;
    const std::size_t from = is_below(start) ? start.size() - 1 : 0;
    return std::ranges::none_of(kNotOwn,
                                [&](auto part) { return path.find(part, from) != path.npos; });
  };
  std::erase_if(libraries, [&](const std::string& path) {
    // These name a descriptor of the worker's, which is another file here.
    if (path.starts_with("/proc/") || path.starts_with("/dev/fd/")) return true;
    return !is_own(path) && !is_own(fs::canonical(path, ignored));
  });
  return libraries;
}

}  // namespace sdpa
