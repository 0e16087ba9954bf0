// The files of code behind a run's results. Results of two versions of one must not be mixed.
#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <stdexcept>
#include <string>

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

  // A further file that a worker has loaded, and the name that it was searched by, if any.
  void add_source(const std::string& file, const std::string& backend, const std::string& name);
  // Those of an earlier attempt at this run.
  void restore(const Facts& sources, const Facts& lookups);
  // The digest of each that has been added since the last call.
  Facts take_new_sources();
  Facts take_new_lookups();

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
  void add_lookup(const std::string& key, const std::string& sum);

  std::map<std::string, Watched> files_;
  Facts new_sources_;
  Facts lookups_;  // as Run::lookups
  Facts new_lookups_;
  std::string displaced_;  // the key of one that has led to two versions
};

}  // namespace sdpa
