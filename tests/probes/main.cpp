// Without arguments, lists the probes. With names, runs those, and prints a line for each: its
// name, then "ok", "skipped: ...", "wrong: ..." or "failed: ...". A failure ends the run, since the
// context is then lost.
#include <cmath>
#include <iostream>
#include <map>
#include <sstream>
#include <tuple>

#include "kernels/cuda/common/runtime.h"
#include "tests/probes/probe.h"

namespace {

using namespace sdpa::probes;

struct Listed {
  Probe probe;
  int least_chip, last_chip;
};

std::string verdict_of(const Listed& listed) {
  const int capability = sdpa::kernels::cuda::device_properties().capability;
  if (capability < listed.least_chip || capability > listed.last_chip) {
    return "skipped: no kernel for sm_" + std::to_string(capability) + " uses it";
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
  constexpr int kAny = 1000;
  for (const auto& [family, least, last] : {std::tuple{&scalar_probes, 75, kAny},
                                            {&ampere_probes, 80, kAny},
                                            {&barrier_probes, 90, 90},
                                            {&tma_probes, 90, 90},
                                            {&wgmma_probes, 90, 90}}) {
    for (const Probe& probe : family()) {
      all[probe.name] = {probe, least, last};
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
