#include "bench/gate/change_points.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "bench/gate/noise.h"
#include "bench/results/statistics.h"

namespace sdpa {
namespace {

constexpr std::size_t kShortestLevel = kFewestValues / 2;
constexpr std::size_t kShortestSlope = 5;
constexpr std::size_t kLongestExcursion = 4;
constexpr double kLeastDeviation = 0.002;
constexpr double kOutlier = 3;  // standard deviations

struct Sample {
  double x;  // its place in the sequence
  double y;
};

// A least-squares line, and the level at the mean.
class Fit {
 public:
  void add(Sample sample) {
    const double dx = sample.x - x_;
    const double dy = sample.y - y_;
    count_ += 1;
    x_ += dx / count_;
    y_ += dy / count_;
    xx_ += dx * (sample.x - x_);
    xy_ += dx * (sample.y - y_);
    yy_ += dy * (sample.y - y_);
  }
  double squares(bool sloped) const { return sloped ? yy_ - xy_ * xy_ / xx_ : yy_; }
  double at(double x, bool sloped) const { return sloped ? y_ + (x - x_) * xy_ / xx_ : y_; }
  // The variance of `at`, over that of a sample.
  double doubt_at(double x, bool sloped) const {
    return 1 / count_ + (sloped ? (x - x_) * (x - x_) / xx_ : 0);
  }

 private:
  double count_ = 0;
  double x_ = 0;
  double y_ = 0;
  double xx_ = 0;
  double xy_ = 0;
  double yy_ = 0;
};

struct Segment {
  std::size_t begin = 0;
  std::size_t end = 0;
  bool sloped = false;
  Fit fit;

  double at(double x) const { return fit.at(x, sloped); }
  double doubt_at(double x) const { return fit.doubt_at(x, sloped); }
};

// Whether value `i` is near enough of those around it to be part of a level. Spikes that happen to
// be neighbours differ in height, and so are not.
bool has_company(std::span<const double> logs, std::size_t i, double deviation) {
  const std::size_t begin = i - std::min(i, kShortestLevel);
  const auto window = logs.first(std::min(logs.size(), i + kShortestLevel + 1)).subspan(begin);
  const auto is_near = [&](double y) { return std::abs(y - logs[i]) <= kOutlier * deviation; };
  return std::ranges::count_if(window, is_near) >= std::ptrdiff_t{kShortestLevel};
}

// Whether value `i` is one of five in a row that lie on a line.
bool is_on_slope(std::span<const double> logs, std::size_t i, double deviation) {
  const std::size_t first = i - std::min(i, kShortestSlope - 1);
  for (std::size_t begin = first; begin <= std::min(i, logs.size() - kShortestSlope); ++begin) {
    Fit fit;
    for (std::size_t j = begin; j < begin + kShortestSlope; ++j) fit.add({1.0 * j, logs[j]});
    if (fit.squares(true) <= std::pow(kOutlier * deviation, 2)) return true;
  }
  return false;
}

std::vector<Sample> without_outliers(std::span<const double> logs, double deviation) {
  std::vector<Sample> samples;
  for (std::size_t i = 0; i < logs.size(); ++i) {
    if (has_company(logs, i, deviation) || is_on_slope(logs, i, deviation)) {
      samples.push_back({static_cast<double>(i), logs[i]});
    }
  }
  return samples;
}

// Optimal partitioning: the least sum of squares, plus `penalty` for each segment and each slope.
std::vector<Segment> partition(const std::vector<Sample>& samples, double penalty) {
  std::vector<double> cost(samples.size() + 1, std::numeric_limits<double>::infinity());
  std::vector<Segment> last(samples.size() + 1);
  cost[0] = 0;
  for (std::size_t end = 1; end <= samples.size(); ++end) {
    Fit fit;
    for (std::size_t begin = end; begin-- > 0;) {
      fit.add(samples[begin]);
      for (const bool sloped : {false, true}) {
        if (end - begin < (sloped ? kShortestSlope : kShortestLevel)) continue;
        const double total = cost[begin] + fit.squares(sloped) + penalty * (sloped ? 2 : 1);
        if (total >= cost[end]) continue;
        cost[end] = total;
        last[end] = {begin, end, sloped, fit};
      }
    }
  }
  std::vector<Segment> segments;
  for (std::size_t end = samples.size(); end > 0; end = last[end].begin) {
    segments.insert(segments.begin(), last[end]);
  }
  return segments;
}

// Where one night's noise lingers into the next, a mean over nights varies this many times more
// than their differences suggest.
double persistence_of(const std::vector<Sample>& samples, const std::vector<Segment>& segments) {
  constexpr double kMostCorrelation = 0.7;
  double products = 0;
  double squares = 0;
  double previous = 0;
  for (const Segment& segment : segments) {
    for (std::size_t i = segment.begin; i < segment.end; ++i) {
      const double residual = samples[i].y - segment.at(samples[i].x);
      products += residual * previous;
      squares += residual * residual;
      previous = residual;
    }
  }
  const double correlation = products > 0 ? std::min(products / squares, kMostCorrelation) : 0;
  return (1 + correlation) / ((1 - correlation) * (1 - correlation));
}

// Drops the sample that is farthest from its segment, if noise cannot explain it.
bool drop_misfit(std::vector<Sample>& samples, const std::vector<Segment>& segments,
                 double deviation) {
  double farthest = (kOutlier + 1) * deviation;
  std::size_t misfit = samples.size();
  for (const Segment& segment : segments) {
    for (std::size_t i = segment.begin; i < segment.end; ++i) {
      const double distance = std::abs(samples[i].y - segment.at(samples[i].x));
      if (distance <= farthest) continue;
      farthest = distance;
      misfit = i;
    }
  }
  if (misfit == samples.size()) return false;
  samples.erase(samples.begin() + misfit);
  return true;
}

// Drops the samples of a level that soon gives way to the one before it, if there is one: a few bad
// nights are not worth a search through commits.
bool drop_excursion(std::vector<Sample>& samples, const std::vector<Segment>& segments) {
  for (std::size_t i = 1; i + 1 < segments.size(); ++i) {
    const Segment& segment = segments[i];
    if (segment.end - segment.begin > kLongestExcursion) continue;
    const double level = segment.at((samples[segment.begin].x + samples[segment.end - 1].x) / 2);
    const double before = segments[i - 1].at(samples[segment.begin - 1].x);
    const double after = segments[i + 1].at(samples[segment.end].x);
    if (std::abs(after - before) > std::abs(level - before) / 2) continue;
    samples.erase(samples.begin() + segment.begin, samples.begin() + segment.end);
    return true;
  }
  return false;
}

std::vector<ChangePoint> changes_between(const std::vector<Sample>& samples,
                                         const std::vector<Segment>& segments, double penalty) {
  std::vector<ChangePoint> changes;
  for (std::size_t i = 0; i < segments.size(); ++i) {
    const Segment& segment = segments[i];
    double from = samples[segment.begin].x;
    double level = segment.at(from);
    if (i > 0) {
      const Segment& before = segments[i - 1];
      const double x = samples[before.end - 1].x;
      const double size = level - before.at(x);
      // Beside a slope, a small gap is only the slope's beginning or end.
      if (size * size > penalty * (before.doubt_at(x) + segment.doubt_at(from)) ||
          !(before.sloped || segment.sloped)) {
        changes.push_back({static_cast<std::size_t>(x), static_cast<std::size_t>(from), size});
      } else if (segment.sloped) {
        from = x;
        level = before.at(x);
      } else {
        changes.back().last = static_cast<std::size_t>(from);
        changes.back().size += size;
      }
    }
    if (!segment.sloped) continue;
    const double to = samples[segment.end - 1].x;
    changes.push_back({static_cast<std::size_t>(from), static_cast<std::size_t>(to),
                       segment.at(to) - level, true});
  }
  return changes;
}

}  // namespace

double noise_deviation(std::span<const double> logs) {
  constexpr double kDeviationsPerMedian = 1.4826;
  if (logs.size() < 3) return kLeastDeviation;
  std::vector<double> steps(logs.size() - 1);
  for (std::size_t i = 0; i < steps.size(); ++i) steps[i] = logs[i + 1] - logs[i];
  const double slope = median(steps);
  for (double& step : steps) step = std::abs(step - slope);
  // The median finds the scale, and the mean square of the steps within it is steadier.
  const double limit = (kOutlier + 1) * kDeviationsPerMedian * median(steps);
  std::erase_if(steps, [limit](double step) { return step > limit; });
  double squares = 0;
  for (const double step : steps) squares += step * step;
  return std::max(kLeastDeviation, std::sqrt(squares / steps.size()) / std::numbers::sqrt2);
}

std::vector<ChangePoint> change_points_of(std::span<const double> logs, double chance) {
  if (logs.size() < kFewestValues) return {};
  const double deviation = noise_deviation(logs);
  std::vector<Sample> samples = without_outliers(logs, deviation);
  // Neighbouring differences overlap, so they are worth about two thirds of their number.
  const Noise noise{deviation * deviation, 2 * (logs.size() - 1.0) / 3};
  const double plain = std::pow(noise.margin(chance / (2 * logs.size())), 2);

  double penalty = plain;
  while (samples.size() >= kFewestValues) {
    const std::vector<Segment> segments = partition(samples, penalty);
    if (drop_misfit(samples, segments, deviation) || drop_excursion(samples, segments)) continue;
    const double needed = plain * persistence_of(samples, segments);
    if (needed <= penalty) return changes_between(samples, segments, penalty);
    penalty = needed;
  }
  return {};
}

}  // namespace sdpa
