// What a command was asked to do, as it was typed.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "bench/config/backends.h"
#include "bench/results/measure.h"

namespace sdpa {

struct BackendArguments {
  std::string device;
  std::vector<std::string> names;    // each --backend
  std::vector<std::string> options;  // each BACKEND.KEY=VALUE
  std::string python;
};

struct ProjectArguments {
  std::string folder;
  std::string copy;  // stands in for `folder`, unless empty
  std::string revision;
};

// A project's backends are looked for in its copies, and need not be where they are named.
inline Code code_for(const ProjectArguments& project, Code code) {
  return code == Code::allowed && !project.folder.empty() ? Code::ignored : code;
}

struct Arguments {
  std::vector<std::string> configs;  // paths, or the names of shipped configs
  // Flags, and --set: a key such as "dtype" or "measure.budget", its value, and the flag as typed.
  struct Setting {
    std::string key;
    std::string value;
    std::string flag;
  };
  std::vector<Setting> settings;
  std::string filter;
  Code code = Code::refused;
  bool no_remote_code = false;  // `code` does not cover a model's own
  bool hard_cases = false;      // the built-in suite stands in for configs
  Mode mode;

  BackendArguments backends;
  std::string shard;
  std::optional<double> threshold;  // as a share
  std::string against;
  ProjectArguments project;
  bool counters = false;
};

}  // namespace sdpa
