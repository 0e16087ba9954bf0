// What the commands print. A closed stderr never ends a run.
#pragma once

#include <string_view>

#include "bench/run/coordinator/coordinator.h"

namespace sdpa {

// On stdout. Throws where that is closed or full.
void print(std::string_view text);

// A line on stderr, without the control characters that a backend or a file may have put in it.
void say(std::string_view line);
// Why the run fails, apart from its results.
void say_shortfalls(const Run& run);

// One line that a terminal rewrites, or in a log a line every few seconds.
class ProgressLine {
 public:
  void show(const Progress& progress);
  static void clear();

 private:
  double start_us_ = 0;
  double shown_us_ = 0;
};

}  // namespace sdpa
