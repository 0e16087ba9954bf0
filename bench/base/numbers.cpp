#include "bench/base/numbers.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <initializer_list>

namespace sdpa {
namespace {

std::string scaled(double value, double step, std::initializer_list<const char*> units) {
  const auto* unit = units.begin();
  for (; value >= 999.5 && unit + 1 != units.end(); ++unit) value /= step;
  return number_text(value) + " " + *unit;
}

}  // namespace

std::string number_text(double value) {
  const double size = std::abs(value);
  if (size == 0) return "0";
  if (!(size >= 1e-3 && size < 1e7)) return fmt::format("{:.1e}", value);
  const int digits = static_cast<int>(std::floor(std::log10(size / 0.9995))) + 1;
  return fmt::format("{:.{}f}", value, std::max(0, 3 - digits));
}

std::string time_text(double us) { return scaled(us, 1000, {"µs", "ms", "s"}); }

std::string bytes_text(double bytes) {
  if (bytes < 999.5) return fmt::format("{:.0f} B", bytes);
  return scaled(bytes, 1024, {"B", "KiB", "MiB", "GiB"});
}

std::string ratio_text(double ratio) {
  return (ratio >= 0.1 && ratio < 1 ? fmt::format("{:.2f}", ratio) : number_text(ratio)) + "×";
}

std::string percent_text(double share) {
  return fmt::format("{:.{}f}%", 100 * share, share < 0.0995 ? 1 : 0);
}

std::string change_text(double ratio) {
  const double percent = 100 * (ratio - 1);
  return fmt::format("{:+.{}f}%", percent, std::abs(percent) < 99.95 ? 1 : 0);
}

std::string error_text(double error) {
  std::string text = error == 0 ? "0" : fmt::format("{:.1e}", error);
  if (text.size() == 7 && text[5] == '0') text.erase(5, 1);
  return text;
}

}  // namespace sdpa
