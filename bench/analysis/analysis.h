// What the reports say of a run, worked out once for all formats. It points into the run.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "bench/base/text.h"
#include "bench/results/efficiency.h"
#include "bench/results/run.h"

namespace sdpa {

// How many times as long one thing takes as another, with its 95% interval.
struct Ratio {
  double value = 1;
  std::array<double, 2> interval{1, 1};
};

// Whether the difference is neither within the noise nor too small to matter.
bool is_slower(const Ratio& ratio);
Ratio inverse(const Ratio& ratio);

// `alone` had no rival, and `unranked` no time. `lossy` rounds more coarsely than a rival, and so
// does not compete with it.
enum class Place : std::uint8_t { unranked, alone, winner, tie, behind, lossy };

const char* name_of(Place place);

// One backend's result on a case, and its place among the others.
struct Entry {
  const Result* result = nullptr;
  const Run* origin = nullptr;
  std::size_t backend = 0;     // in Analysis::backends
  std::size_t conditions = 0;  // in Analysis::conditions; only entries alike in this are compared
  Efficiency efficiency;
  Place place = Place::unranked;
  std::string false_time;         // why a stored time that is ok cannot be true, or empty
  std::optional<double> speedup;  // over the baseline
  double new_shape_us = 0;        // each call's share of what a program's new shapes cost
  bool is_baseline = false;
  bool has_rival = false;

  bool ranked() const { return place != Place::unranked; }
  bool leads() const { return ranked() && place != Place::behind && place != Place::lossy; }
  bool is_exact() const { return result->accuracy == Accuracy::exact; }
  double median_us() const { return result->time->median_us; }
  double call_us() const { return median_us() + new_shape_us; }
  // The wider half of the median's interval, as a share of the median.
  double spread() const;
  // Of the output or of the worst gradient. NaN is worse than any.
  std::optional<ErrorSummary> worst_error() const;
};

// With what two processes that run the same code can differ by, which no rounds show. That shrinks
// as it is averaged over so many of them.
Ratio with_process_noise(const Ratio& ratio, const Run& run, double call_us, double processes);

// The time of `a` over that of `b`. Rounds of one case in one run pair up, so that drift cancels.
// Between two cases it does not, so the interval also spans what the machine is seen to have done.
Ratio ratio_of(const Entry& a, const Entry& b);

// One case, with all backends.
struct RankedCase {
  Words axes;                  // the text of each of axes()
  std::vector<Entry> entries;  // by conditions and fastest first; then the unranked

  const Result& any() const { return *entries.front().result; }
  const Entry* find(std::size_t backend) const;
};

struct SweepCase {
  std::size_t index = 0;  // in Analysis::cases
  std::optional<std::int64_t> calls;
  std::string label;  // from the axes that vary in the sweep
  std::string facet;  // the same without Sweep::x_axis
  std::int64_t x = 0;
};

// Who won a sweep under one set of conditions.
struct Standing {
  std::vector<std::size_t> winners;  // several in a tie
  std::string headline;              // "flash wins", "flash and cudnn tie"
  std::string margin;                // "1.42× as fast as cudnn"
  std::string detail;
};

// Backends that did not run the same cases for the same reason, but for its numbers.
struct Refusal {
  Status status = Status::unsupported;
  std::string reason;
  std::vector<std::size_t> backends;
  std::vector<std::size_t> cases;  // in Sweep::cases
  bool is_example = false;         // the others' reasons have other numbers
};

enum class Metric : std::uint8_t { tflops, bandwidth, time };

// An axis that varies in a sweep, with its value in each case.
struct Variable {
  std::string name;
  Words values;
};

struct Sweep {
  std::string name;
  std::string fixed;   // the axes that all its cases share
  std::string x_axis;  // a size to draw lines against, or empty
  Metric metric = Metric::tflops;
  std::vector<SweepCase> cases;
  std::vector<Variable> variables;
  std::vector<Standing> standings;
  std::vector<Refusal> refusals;
};

struct StepTime {
  std::size_t backend = 0;
  std::size_t conditions = 0;
  double us = 0;
  std::array<double, 2> ci_us{};  // the sums of the parts' bounds
  bool is_exact = true;
  std::string largest_part;  // empty for a step of one part
  double largest_share = 0;
};

// The attention of a whole model or captured program: cases weighed by their calls.
struct Total {
  std::string name;  // of the step
  std::string label;
  std::map<std::size_t, std::int64_t> parts;  // the calls of each of Analysis::cases
  bool is_program = false;
  std::int64_t calls = 0;
  std::optional<double> tokens;  // new tokens in a step
  std::vector<StepTime> times;   // of backends that ran every part: by conditions, fastest first
  std::optional<Standing> standing;  // of a program; a model's sweep has one already
};

// The time with a feature over the time without it.
struct FeatureCost {
  std::string feature;
  std::size_t backend = 0;
  double ratio = 1;  // the geometric mean over pairs of cases
  double least = 1;
  double most = 1;
  std::size_t pairs = 0;
};

struct Finding {
  enum class Kind : std::uint8_t { fault, expected, caution, advice, note };
  struct Item {
    std::string subject;
    std::string text;
    const Entry* entry = nullptr;
  };
  // Failures that have something in common.
  struct Group {
    std::string title;
    const Entry* example = nullptr;
  };

  Kind kind = Kind::note;
  std::string title;
  std::vector<Item> items;
  std::vector<Group> groups;  // of a fault's items
  std::string python;         // a line to paste

  bool is_fault() const { return kind == Kind::fault || kind == Kind::expected; }
};

const char* name_of(Finding::Kind kind);

// Gives the finding on a paired run's gate, which may be one of several runs side by side.
using GateFinding = Finding (*)(const Run& run, bool is_part);

struct Analysis {
  Analysis(const Run& run, GateFinding gate_finding);
  Analysis(const Analysis&) = delete;
  Analysis& operator=(const Analysis&) = delete;

  const Run& run;
  bool timed = true;      // false for `support` and `check`
  std::string busy_host;  // a sentence on why all times are unsteady, or empty
  std::vector<BackendInfo> backends;
  std::optional<std::size_t> today;  // what its user runs now: the baseline, else torch.auto
  Words conditions;
  std::vector<RankedCase> cases;
  std::vector<Sweep> sweeps;
  std::vector<Total> totals;
  std::vector<FeatureCost> feature_costs;
  std::vector<Finding> findings;  // the gravest first

  // Whether a caution is worth a word of its own: on a busy host, being noisy is not.
  bool shows(const Caution& caution) const {
    return busy_host.empty() || caution.kind != Caution::kNoisy;
  }
  // Whether some result is ok, and there is no fault, expected or not.
  bool is_verified() const;
  Words names_of(const std::vector<std::size_t>& some_backends) const;
};

// The steps of the analysis, each in a file of its own.
void rank(RankedCase& ranked, std::optional<std::size_t> today);
std::vector<Standing> standings_of(const Analysis& analysis, const Sweep& sweep);
void label_cases(const Analysis& analysis, Sweep& sweep);
std::vector<Refusal> refusals_of(const Analysis& analysis, const Sweep& sweep);
std::vector<Total> totals_of(const Analysis& analysis);
std::vector<FeatureCost> feature_costs_of(const Analysis& analysis);
std::vector<Finding> findings_of(const Analysis& analysis, GateFinding gate_finding);
std::vector<Finding::Group> groups_of(const Analysis& analysis, const Finding& fault);
std::vector<Finding> coverage_findings(const Run& run);

// From the winners and the margin.
std::string headline_of(const Analysis& analysis, const Standing& standing);

// The values that choose exactly these of a sweep's cases, as "dtype=fp32 mask=bool,additive".
// Empty where there are no such, or too many to read.
std::string rule_for(const Sweep& sweep, const std::vector<std::size_t>& cases);

// Such as "cupti timer, cold cache, burst load, eager launch".
std::string conditions_of(const Run& run, const std::string& timer);
// The timer that served, which need not be the one asked for.
Timer timer_used(const Run& run);

}  // namespace sdpa
