// The files of code behind a run's results. Results of two versions of one must not be mixed.
#pragma once

#include <sys/types.h>

#include <array>
#include <filesystem>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "bench/results/facts.h"

namespace sdpa {

class CodeChanged : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class CodeWatch {
 public:
  // A plugin or script. Returns its SHA-256.
  std::string add(const std::filesystem::path& file, const std::string& backend = "");
  // The program, and what its workers load of it. Returns a digest of them all.
  std::string add_program();

  // A further file that a worker has loaded. One that is newer than that worker is its own product.
  void add_source(const std::string& file, const std::string& backend,
                  std::filesystem::file_time_type worker_started);
  // Those of an earlier attempt at this run.
  void restore_sources(const Facts& sources);
  // The digest of each that has been added since the last call.
  Facts take_new_sources();

  // Says which has changed, or is empty. A source may be gone, as temporary files are.
  std::string change();

 private:
  using Stamp = std::array<std::int64_t, 4>;
  struct Watched {
    Stamp stamp{};  // of the file when it last had this digest
    std::string digest;
    std::string backend;  // where that is known
    bool is_source = false;
  };

  static Stamp stamp_of(const std::string& file);

  std::map<std::string, Watched> files_;
  Facts new_sources_;
};

// The libraries in or below `folder` that a process has loaded, but for installed packages.
std::vector<std::string> libraries_below(const std::filesystem::path& folder, pid_t process);

}  // namespace sdpa
