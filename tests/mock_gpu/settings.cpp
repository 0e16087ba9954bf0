#include "tests/mock_gpu/settings.h"

#include <charconv>
#include <cstdlib>
#include <cstring>
#include <regex>
#include <stdexcept>
#include <string>

namespace mock {

int number_setting(const char* variable, int least, int otherwise) {
  const char* text = std::getenv(variable);
  if (text == nullptr) return otherwise;
  const char* end = text + std::strlen(text);
  int number = 0;
  const auto [stop, error] = std::from_chars(text, end, number);
  if (error == std::errc() && stop == end && number >= least) return number;
  throw std::runtime_error(std::string(variable) + " is a whole number of at least " +
                           std::to_string(least) + ", not '" + text + "'");
}

void require_known_faults() {
  const std::string known =
      // A GPU that cannot be used.
      "no_gpu|stub_library|driver_mismatch|no_fabric|wrong_compat|old_driver|exclusive|full_memory|"
      "no_jit|broken_runtime|illegal_address|"
      // A cuBLAS that is older than the chip.
      "no_fp8_product|"
      // CUPTI. With `once`, a fault of the records ends after one round.
      "cupti_taken|counters_forbidden|dropped_range|dropped_records|incomplete_record|no_records|"
      "zero_stamps|once|"
      // Clocks, neighbours and NVML.
      "idle_clock|stuck_clock|power_cap|slow_eviction|neighbour|other_container|unknown_memory|"
      "no_nvml|nvml_silent";
  const char* given = std::getenv("SDPA_MOCK_FAULTS");
  if (given == nullptr || std::regex_match(given, std::regex("((" + known + ")[,_ ]*)*"))) return;
  throw std::runtime_error("SDPA_MOCK_FAULTS is '" + std::string(given) + "'; the faults are " +
                           std::regex_replace(known, std::regex("\\|"), ", "));
}

}  // namespace mock
