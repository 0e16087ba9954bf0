// Configs and flags, checked and expanded into all that a run is to do.
#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "bench/config/backends.h"
#include "bench/config/coverage.h"
#include "bench/config/expectation.h"
#include "bench/results/run.h"

namespace sdpa {

struct Request {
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
  bool quick = false;       // few rounds, whatever the configs say; settings still win
  bool hard_cases = false;  // the built-in suite stands in for configs
};

struct PlannedCase {
  std::string id;
  Case problem;
  std::vector<Membership> sweeps;
};

struct Plan {
  std::string name;
  std::string label;
  std::string baseline;
  std::vector<BackendInfo> backends;  // empty: the device's own
  std::vector<Expectation> expectations;
  Measure measure;
  std::vector<PlannedCase> cases;
  std::vector<WholeStep> steps;
  std::vector<std::string> warnings;
  // Only of a whole `check`: adds those of a sweep's cases that are new, as the flags change them.
  std::function<void(const MadeSweep&, std::vector<PlannedCase>&)> add_cases;
};

// Throws InputError, with file, line and key.
Plan make_plan(const Request& request);

// The same for one config that is already in memory.
Plan plan_from_text(std::string_view yaml, const std::string& name, const Request& request = {});

inline constexpr std::array<std::string_view, 8> kConfigKeys{
    "name", "label", "baseline", "backends", "expect", "measure", "defaults", "sweeps"};

}  // namespace sdpa
