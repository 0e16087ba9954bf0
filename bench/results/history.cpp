#include "bench/results/history.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "bench/results/comparison.h"
#include "bench/results/segments.h"
#include "bench/results/statistics.h"

namespace sdpa {
namespace {

// Times are divided by the calibration's where that leaves at most this share of their noise.
constexpr double kWorthCalibrating = 0.8;

std::vector<double> logs_of(const Series& series, double (*read)(const Point&)) {
  std::vector<double> logs;
  logs.reserve(series.points.size());
  for (const Point& point : series.points) logs.push_back(std::log(read(point)));
  return logs;
}

// The ratio of the machine's own times, if it went at least half as far the same way.
std::optional<double> machine_behind(const Jump& jump, const std::vector<double>& machine) {
  constexpr std::size_t kRuns = 5;
  const std::span before = std::span(machine).first(jump.first + 1);
  const std::span after = std::span(machine).subspan(jump.last);
  const double size = median(after.first(std::min(kRuns, after.size()))) -
                      median(before.last(std::min(kRuns, before.size())));
  return size / jump.size > 0.5 ? std::optional(std::exp(size)) : std::nullopt;
}

void add_trends(History& history, std::size_t index) {
  const Series& series = history.series[index];
  std::vector<double> logs = logs_of(series, [](const Point& p) { return p.median_us; });
  std::vector<double> machine;
  if (std::ranges::all_of(series.points, [](const Point& p) { return bool(p.calibration_us); })) {
    auto relative = logs_of(series, [](const Point& p) { return p.median_us / *p.calibration_us; });
    if (scatter_of(relative) < kWorthCalibrating * scatter_of(logs)) {
      logs = std::move(relative);
    } else {
      machine = logs_of(series, [](const Point& p) { return *p.calibration_us; });
    }
  }
  for (const Jump& jump : jumps_of(logs, kFalseAlarmChance / history.series.size())) {
    if (std::abs(jump.size) < std::log1p(history.threshold)) continue;
    history.trends.push_back({index, jump.is_gradual, jump.first, jump.last, std::exp(jump.size),
                              machine.empty() ? std::nullopt : machine_behind(jump, machine)});
  }
}

void sort_by_time(History& history) {
  std::vector<std::size_t> order(history.occasions.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t i) { return history.occasions[i].started; });
  std::vector<std::size_t> place(order.size());
  std::vector<Occasion> sorted;
  for (const std::size_t i : order) {
    place[i] = sorted.size();
    sorted.push_back(std::move(history.occasions[i]));
  }
  history.occasions = std::move(sorted);
  for (Series& series : history.series) {
    for (Point& point : series.points) point.occasion = place[point.occasion];
    std::ranges::sort(series.points, {}, &Point::occasion);
  }
}

}  // namespace

void HistoryBuilder::add(const Run& run) {
  Facts conditions = conditions_of(run);
  for (const Result& result : run.results) {
    if (result.status != Status::ok || !result.time || is_twin(run, result.backend)) continue;
    conditions["timer"] = result.time->timer;
    std::string key = result.id + '\0' + result.backend;
    for (const auto& [name, value] : conditions) key.append(1, '\0').append(value);
    const auto [found, is_new] = places_.try_emplace(key, history_.series.size());
    if (is_new) history_.series.push_back({result.id, result.backend, conditions});
    history_.series[found->second].points.push_back(
        {history_.occasions.size(), result.time->median_us, calibration_of(*result.time)});
  }
  history_.occasions.push_back(
      {run.started, run.label, fact_of(run.environment, "commit"), environment_of(run)});
}

History HistoryBuilder::finish(double threshold) && {
  History history = std::move(history_);
  history.threshold = threshold;
  sort_by_time(history);
  for (std::size_t i = 0; i < history.series.size(); ++i) add_trends(history, i);
  std::ranges::stable_sort(history.trends, std::greater(), [&](const Trend& trend) {
    return std::pair(history.series[trend.series].points[trend.last].occasion, trend.ratio);
  });
  return history;
}

}  // namespace sdpa
