// All that a run is to do.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "bench/config/coverage.h"
#include "bench/config/expectation.h"
#include "bench/config/options.h"
#include "bench/results/run.h"

namespace sdpa {

class MaskMods;

struct PlannedCase {
  std::string id;
  Case problem;
  std::vector<Membership> sweeps;
};

struct Plan {
  Run header;  // what the results will say of the run, as far as that is known beforehand
  std::vector<NamedBackend> configured;  // the configs' backends, before flags and sweeps
  std::vector<PlannedCase> cases;
  std::shared_ptr<MaskMods> mask_mods;  // holds the values of those that the cases have
  std::vector<Expectation> expectations;
  std::vector<std::string> warnings;
  // Only of a whole `check`: adds those of a sweep's cases that are new, as the flags change them.
  std::function<void(const MadeSweep&, std::vector<PlannedCase>&)> add_cases;

  Mode mode;
  std::string device;  // "cpu" or "cuda:N"
  std::string python;  // for the backends that name no interpreter; empty for the one on PATH
  // Whether the last backend is there by default, so that unless `required` it may be left out.
  bool last_backend_is_optional = false;
};

}  // namespace sdpa
