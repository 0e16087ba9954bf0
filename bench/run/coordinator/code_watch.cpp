#include "bench/run/coordinator/code_watch.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include <set>
#include <utility>

#include "bench/base/files.h"

namespace sdpa {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kShortDigest = 12;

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
      if (std::set<fs::path>{".so", ".py", ".json"}.contains(file.extension())) parts.insert(file);
    }
  }
  std::string digests = file_digest("/proc/self/exe");
  for (const fs::path& part : parts) digests += add(part);
  return digest(digests).substr(0, kShortDigest);
}

void CodeWatch::add_source(const std::string& file, const std::string& backend,
                           const std::string& name) {
  std::error_code ignored;
  if (!fs::is_regular_file(file, ignored)) return;
  const bool is_new = !files_.contains(file);
  const std::string sum = add(file, backend).substr(0, kShortDigest);
  if (!name.empty()) add_lookup(fmt::format("{} of {}", name, backend), sum);
  if (!is_new) return;
  new_sources_[file] = sum;
  files_.at(file).is_source = true;
}

void CodeWatch::add_lookup(const std::string& key, const std::string& sum) {
  if (lookups_.emplace(key, sum).second) new_lookups_[key] = sum;
  if (lookups_.at(key) != sum) displaced_ = key;
}

void CodeWatch::restore(const Facts& sources, const Facts& lookups) {
  for (const auto& [key, sum] : lookups) add_lookup(key, sum);
  for (const auto& [file, sum] : sources) {
    files_[file] = {.digest = sum, .backend = files_[file].backend, .is_source = true};
    new_sources_.erase(file);
  }
}

Facts CodeWatch::take_new_sources() { return std::exchange(new_sources_, {}); }

Facts CodeWatch::take_new_lookups() { return std::exchange(new_lookups_, {}); }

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
  return displaced_.empty() ? "" : fmt::format("a search path led to another {}", displaced_);
}

}  // namespace sdpa
