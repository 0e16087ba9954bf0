// Whether a quantised cache is faster, and what it costs: the formats of each shape side by side.
#pragma once

#include "bench/analysis/analysis.h"

namespace sdpa {

// Neither of the last two is a difference, but only `within_noise` rules out a large one.
enum class Pace : std::uint8_t { faster, slower, within_noise, too_noisy };

const char* name_of(Pace pace);

// The time on the unquantised cache over that on another.
struct Speedup {
  double value = 1;
  std::array<double, 2> interval{1, 1};
  Pace pace = Pace::within_noise;
  const Entry* over = nullptr;   // on the unquantised cache
  bool changes_backend = false;  // so that it is not the format's alone
};

// A verified time on one format.
struct FormatTime {
  const Entry* entry = nullptr;
  std::optional<Speedup> speedup;      // over the best exact backend on the unquantised cache
  std::optional<Speedup> own_speedup;  // over the same backend on the unquantised cache
  bool is_best = false;                // the fastest exact one, or a lossy one that is faster still
};

struct CacheFormat {
  const Case* problem = nullptr;
  std::string id;
  std::string name;
  std::uint64_t bytes_per_token = 0;
  std::optional<double> loss;  // 0 where nothing is quantised; none where no output was checked
  bool is_verified = false;
  std::vector<FormatTime> times;  // the exact ones first, and of those the fastest
  const Entry* missed = nullptr;  // of the unquantised cache's best backend, if it has no time here
};

// What the K and V of an MLA layer are, where they are more than its cache holds.
enum class LatentExcess : std::uint8_t { none, expanded, counted_twice };

// Cases that differ in their format alone, on one device under one set of conditions.
struct FormatComparison {
  std::string sweep;
  std::string id;         // of the unquantised case, which the run may lack
  std::string baseline;   // that case's dtype
  std::string setting;    // the device and conditions, where the run has several; or empty
  std::string shortfall;  // a sentence on why times have no speed-up, or empty
  std::vector<CacheFormat> formats;  // the unquantised one first
  std::string label;                 // short: the sweep, and what tells this shape from its others
  bool is_warm = false;              // timed on a warm cache
  bool has_one_saved_call = false;   // whose tensors stand for several calls
  LatentExcess latent_excess = LatentExcess::none;
};

// One format over all shapes. Its lossy times have a summary of their own.
struct FormatSummary {
  std::string name;
  std::string baseline;
  std::string setting;
  bool is_lossy = false;
  std::vector<double> speedups;
  std::vector<double> losses;
  std::vector<double> errors;  // the kernels' own
  std::vector<double> bytes_per_token;
  std::map<Pace, std::size_t> paces;
  // The count of shapes, by the backend on this format and another on the unquantised cache.
  std::map<std::pair<std::string, std::string>, std::size_t> changes_of_backend;
  const FormatComparison* slowest = nullptr;  // of the shapes where it is slower
  double slowest_speedup = 1;
  std::size_t dequantised = 0;  // shapes whose best backend dequantises before it attends
  std::size_t uncompared = 0;   // shapes without a speed-up
};

// Such as "bf16", "int8/token" and "fp8_e4m3/head with Q".
std::string format_name(const Case& c);

bool has_times(const FormatComparison& comparison);

std::vector<FormatComparison> format_comparisons_of(const Analysis& analysis);
std::vector<FormatSummary> format_summaries_of(const std::vector<FormatComparison>& comparisons);

}  // namespace sdpa
