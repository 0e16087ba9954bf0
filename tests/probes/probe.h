// A probe runs one PTX wrapper in a kernel of its own, and holds it to what its comment promises.
// The interpreter gives the same values, which CI checks, so a GPU that differs differs from both.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace sdpa::probes {

struct Probe {
  std::string name;
  std::function<std::vector<float>()> run;
  std::function<double(int index)> wanted;
  double tolerance = 0;  // relative
};
using Probes = std::vector<Probe>;

Probes scalar_probes();
Probes ampere_probes();
// These need sm_90.
Probes barrier_probes();
Probes tma_probes();
Probes wgmma_probes();

}  // namespace sdpa::probes
