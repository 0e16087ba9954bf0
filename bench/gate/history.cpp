#include "bench/gate/history.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "bench/base/errors.h"
#include "bench/base/files.h"
#include "bench/gate/change_points.h"
#include "bench/gate/machine.h"
#include "bench/gate/time_ratio.h"
#include "bench/results/pairing.h"
#include "bench/results/statistics.h"

namespace sdpa {
namespace {

namespace fs = std::filesystem;

// Times are divided by the calibration's where that leaves at most this share of their noise.
constexpr double kWorthCalibrating = 0.8;

std::vector<double> logs_of(const Series& series, double (*read)(const Point&)) {
  std::vector<double> logs;
  logs.reserve(series.points.size());
  for (const Point& point : series.points) logs.push_back(std::log(read(point)));
  return logs;
}

// The ratio of the machine's own times, if it went at least half as far the same way.
std::optional<double> machine_behind(const ChangePoint& change,
                                     const std::vector<double>& machine) {
  constexpr std::size_t kRuns = 5;
  const std::span before = std::span(machine).first(change.first + 1);
  const std::span after = std::span(machine).subspan(change.last);
  const double size = median(after.first(std::min(kRuns, after.size()))) -
                      median(before.last(std::min(kRuns, before.size())));
  return size / change.size > 0.5 ? std::optional(std::exp(size)) : std::nullopt;
}

std::string identity_of(const Run& run) {
  std::string text = run.started;
  for (const Result& result : run.results) {
    text += fmt::format("\n{}\t{}\t{}", result.id, result.backend,
                        result.time ? result.time->median_us : 0);
  }
  return digest(text);
}

Facts environment_around(const std::string& backend, Run run, const History& history) {
  // A project's files have new paths each night, and its commits tell what became of them.
  if (run.environment.erase(kRevision) > 0) {
    run.sources.clear();
  } else {
    run.environment.erase("commit");
  }
  std::erase_if(run.backends, [&](const BackendInfo& other) {
    return other.name.ends_with(kBaseSuffix) ||
           (other.name != backend &&
            std::ranges::count(history.series, other.name, &Series::backend) > 0);
  });
  return environment_of(run);
}

void add_trends(History& history, std::size_t index) {
  const Series& series = history.series[index];
  std::vector<double> logs = logs_of(series, [](const Point& p) { return p.median_us; });
  std::vector<double> machine;
  if (std::ranges::all_of(series.points, [](const Point& p) { return bool(p.calibration_us); })) {
    auto relative = logs_of(series, [](const Point& p) { return p.median_us / *p.calibration_us; });
    if (noise_deviation(relative) < kWorthCalibrating * noise_deviation(logs)) {
      logs = std::move(relative);
    } else {
      machine = logs_of(series, [](const Point& p) { return *p.calibration_us; });
    }
  }
  for (const ChangePoint& change :
       change_points_of(logs, kFalseAlarmChance / history.series.size())) {
    if (std::abs(change.size) < std::log1p(history.threshold)) continue;
    const std::size_t before = series.points[change.first].run;
    const std::size_t after = series.points[change.last].run;
    history.trends.push_back(
        {index, change.is_gradual, before, after, std::exp(change.size),
         machine.empty() ? std::nullopt : machine_behind(change, machine),
         differences(environment_around(series.backend, history.runs[before], history),
                     environment_around(series.backend, history.runs[after], history))});
  }
}

void sort_by_time(History& history) {
  std::vector<std::size_t> order(history.runs.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t i) { return history.runs[i].started; });
  std::vector<std::size_t> place(order.size());
  std::vector<Run> sorted;
  for (const std::size_t i : order) {
    place[i] = sorted.size();
    sorted.push_back(std::move(history.runs[i]));
  }
  history.runs = std::move(sorted);
  for (Series& series : history.series) {
    for (Point& point : series.points) point.run = place[point.run];
    std::ranges::sort(series.points, {}, &Point::run);
  }
}

}  // namespace

void HistoryBuilder::add(const Run& run) {
  if (!seen_.insert(identity_of(run)).second) return;
  Facts conditions = conditions_of(run);
  for (const Result& result : run.results) {
    if (!has_time(result) || is_twin(run, result.backend)) continue;
    conditions["timer"] = result.time->timer;
    std::string key = result.id + '\0' + result.backend;
    for (const auto& [name, value] : conditions) key.append(1, '\0').append(value);
    const auto [found, is_new] = places_.try_emplace(key, history_.series.size());
    if (is_new) history_.series.push_back({result.id, result.backend, conditions});
    history_.series[found->second].points.push_back(
        {history_.runs.size(), result.time->median_us, calibration_of(*result.time)});
  }
  history_.runs.push_back({.label = run.label,
                           .started = run.started,
                           .environment = run.environment,
                           .sources = run.sources,
                           .measure = run.measure,
                           .backends = run.backends});
}

History HistoryBuilder::finish(double threshold) && {
  History history = std::move(history_);
  history.threshold = threshold;
  sort_by_time(history);
  for (std::size_t i = 0; i < history.series.size(); ++i) add_trends(history, i);
  std::ranges::stable_sort(history.trends, std::greater(), [](const Trend& trend) {
    return std::pair(trend.first_after, trend.ratio);
  });
  return history;
}

std::vector<fs::path> results_files_in(const fs::path& input) {
  if (!fs::is_directory(input)) return {input};
  if (fs::exists(input / "results.json")) return {input / "results.json"};
  std::vector<fs::path> files;
  for (const fs::path& entry : fs::directory_iterator(input)) {
    if (fs::exists(entry / "results.json")) files.push_back(entry / "results.json");
  }
  if (files.empty()) {
    throw InputError(input.string() + " has no results.json, and no folder that has one");
  }
  std::ranges::sort(files);
  return files;
}

}  // namespace sdpa
