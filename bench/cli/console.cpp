#include "bench/cli/console.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>

#include "bench/analysis/shortfalls.h"
#include "bench/base/text.h"
#include "bench/device/device.h"

namespace sdpa {
namespace {

constexpr std::string_view kClearLine = "\r\x1b[K";

bool is_terminal() { return isatty(STDERR_FILENO) != 0; }

void put(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

std::string duration_text(double seconds) {
  const auto whole = std::llround(std::ceil(seconds));
  if (whole < 120) return fmt::format("{} s", whole);
  return whole < 7200 ? fmt::format("{} min", (whole + 30) / 60)
                      : fmt::format("{:.1f} h", seconds / 3600);
}

}  // namespace

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0)
    return;
  throw std::runtime_error(fmt::format("cannot write to stdout: {}", std::strerror(errno)));
}

void say(std::string_view line) {
  ProgressLine::clear();
  put(plain(line) + '\n');
}

void say_shortfalls(const Run& run) {
  for (const std::string& reason : shortfalls_of(run)) say("sdpa-bench: " + reason);
}

void ProgressLine::clear() {
  if (is_terminal()) put(kClearLine);
}

void ProgressLine::show(const Progress& progress) {
  const double now = now_us();
  if (progress.index == 0) start_us_ = now;
  if (progress.index > 0 && now - shown_us_ < (is_terminal() ? 0.05e6 : 5e6)) return;
  shown_us_ = now;
  std::string line = fmt::format("[{}/{}] ", progress.index + 1, progress.count);
  if (const double done = progress.share_done; done > 0)
    line += duration_text((now - start_us_) / 1e6 * (1 - done) / done) + " left  ";
  line += progress.id;
  std::ranges::replace_if(
      line, [](unsigned char letter) { return letter < ' ' || letter == 0x7f; }, '?');
  // With wrapping off, a long line stays one line.
  put(is_terminal() ? fmt::format("{}\x1b[?7l{}\x1b[?7h", kClearLine, line) : line + '\n');
}

}  // namespace sdpa
