// Times over many runs, and where they changed.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "bench/results/conditions.h"

namespace sdpa {

struct Point {
  std::size_t run = 0;  // in History::runs
  double median_us = 0;
  std::optional<double> calibration_us;
};

// One backend on one case, under one set of conditions.
struct Series {
  std::string id;
  std::string backend;
  Facts conditions;
  std::vector<Point> points;  // the oldest first
};

// A step between two runs, or a creep over several.
struct Trend {
  std::size_t series = 0;
  bool is_creep = false;
  std::size_t last_before = 0;  // in History::runs
  std::size_t first_after = 0;  // the first run with all of the change
  double ratio = 1;
  std::optional<double> machine;  // the calibration's ratio, where that may explain the change
  // Between those two runs, but for the commit and the facts of other backends.
  std::vector<Difference> environment;

  bool is_slower() const { return ratio > 1; }
};

struct History {
  std::vector<Run> runs;  // the oldest first, and without their results
  std::vector<Series> series;
  double threshold = 0;
  std::vector<Trend> trends;  // the latest first
};

inline constexpr double kUsualLeastChange = 0.01;

// The results file that `input` names, or those of the runs in it.
std::vector<std::filesystem::path> results_files_in(const std::filesystem::path& input);

// Takes runs one at a time, in any order, since a year of them need not fit in memory.
class HistoryBuilder {
 public:
  // A run counts once, though a `latest` link or a copy may name it again.
  void add(const Run& run);
  // Changes smaller than `threshold`, a share, are left out.
  History finish(double threshold) &&;

 private:
  History history_;
  std::set<std::string> seen_;                 // a digest of each run
  std::map<std::string, std::size_t> places_;  // in History::series
};

}  // namespace sdpa
