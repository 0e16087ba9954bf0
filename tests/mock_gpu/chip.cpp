#include "tests/mock_gpu/chip.h"

#include <cstdlib>
#include <map>
#include <stdexcept>
#include <string>

#include "tests/mock_gpu/settings.h"

namespace mock {

Chip chip() {
  constexpr int kKiB = 1024;
  static const std::map<std::string, Chip> chips{
      {"sm_70", {70, "GV100", 80, 96 * kKiB, 96 * kKiB}},
      {"sm_75", {75, "TU104", 40, 64 * kKiB, 64 * kKiB}},
      {"sm_80", {80, "GA100", 108, 163 * kKiB, 164 * kKiB}},
      {"sm_86", {86, "GA102", 82, 99 * kKiB, 100 * kKiB}},
      {"sm_89", {89, "AD102", 128, 99 * kKiB, 100 * kKiB}},
      {"sm_90", {90, "GH100", 132, 227 * kKiB, 228 * kKiB}},
      {"sm_100", {100, "GB100", 148, 227 * kKiB, 228 * kKiB}},
      {"sm_110", {110, "GB10B", 20, 227 * kKiB, 228 * kKiB}},
      {"sm_120", {120, "GB202", 170, 99 * kKiB, 100 * kKiB}}};
  const char* name = std::getenv("SDPA_MOCK_CHIP");
  const auto found = chips.find(name != nullptr ? name : "sm_90");
  if (found == chips.end()) {
    std::string message = "SDPA_MOCK_CHIP is one of";
    for (const auto& [known, unused] : chips) message += " " + known;
    throw std::runtime_error(message);
  }
  Chip chosen = found->second;
  chosen.multiprocessors = number_setting("SDPA_MOCK_MULTIPROCESSORS", 1, chosen.multiprocessors);
  return chosen;
}

}  // namespace mock
