// Without arguments, lists the probes. With names, runs those, and prints a line for each: its
// name, then "ok", "skipped: ...", "wrong: ..." or "failed: ...". A failure ends the run, since the
// context is then lost.
#include <cmath>
#include <iostream>
#include <map>
#include <sstream>

#include "kernels/cuda/common/runtime.h"
#include "tests/probes/probe.h"

namespace {

using namespace sdpa::probes;

struct Listed {
  Probe probe;
  bool needs_hopper;
};

std::string verdict_of(const Listed& listed) {
  const int capability = sdpa::kernels::cuda::device_properties().capability;
  if (listed.needs_hopper ? capability != 90 : capability < 80) {
    return "skipped: sm_" + std::to_string(capability) + " lacks the instruction";
  }
  const std::vector<float> got = listed.probe.run();
  constexpr int kShown = 8;
  std::ostringstream shown;
  int wrong = 0;
  for (int i = 0; i < std::ssize(got); ++i) {
    const double wanted = listed.probe.wanted(i);
    if (std::abs(got[i] - wanted) <= listed.probe.tolerance * std::abs(wanted)) continue;
    if (wrong++ < kShown) shown << "; [" << i << "] is " << got[i] << ", not " << wanted;
  }
  if (wrong == 0) return "ok";
  return "wrong: " + std::to_string(wrong) + " of " + std::to_string(got.size()) + shown.str();
}

}  // namespace

int main(int count, char** arguments) try {
  std::map<std::string, Listed> all;
  for (const auto family : {ampere_probes, barrier_probes, tma_probes, wgmma_probes}) {
    for (const Probe& probe : family()) {
      all[probe.name] = {probe, family != ampere_probes};
      if (count == 1) std::cout << probe.name << '\n';
    }
  }
  for (int i = 1; i < count; ++i) {
    std::cout << arguments[i] << ' ' << std::flush;
    std::cout << verdict_of(all.at(arguments[i])) << '\n' << std::flush;
  }
  return 0;
} catch (const std::exception& error) {
  std::cout << "failed: " << error.what() << '\n';
  return 1;
}
