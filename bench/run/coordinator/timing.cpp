#include "bench/run/coordinator/timing.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "bench/results/statistics.h"

namespace sdpa {
namespace {

template <class Field>
std::optional<double> median_of(std::span<const Round> rounds, Field field) {
  std::vector<double> values;
  for (const Round& round : rounds) {
    if (const std::optional<double> value = round.*field) values.push_back(*value);
  }
  return values.empty() ? std::nullopt : std::optional(median(values));
}

// The first of each kind stands for the rest.
void add_cautions(const std::vector<Caution>& cautions, Result& result) {
  for (const Caution& caution : cautions) {
    if (std::ranges::count(result.cautions, caution.kind, &Caution::kind) == 0) {
      result.cautions.push_back(caution);
    }
  }
}

void summarise(Timing& time) {
  time.median_us = median(time.rounds_us);
  time.ci_us = median_interval(time.rounds_us);
}

}  // namespace

void record_rounds(std::span<const Round> rounds, int session, Result& result) {
  Timing time{.timer = rounds.front().timer,
              .sessions = std::vector<int>(rounds.size(), session),
              .span_us = *median_of(rounds, &Round::span_us),
              .host_us = *median_of(rounds, &Round::host_us),
              .clock_mhz = median_of(rounds, &Round::clock_mhz),
              .energy_j = median_of(rounds, &Round::energy_j)};
  for (const Round& round : rounds) {
    time.rounds_us.push_back(round.median_us);
    time.calls += round.calls;
    add_cautions(round.cautions, result);
  }
  summarise(time);
  const auto off_median = [&](const Round& round) {
    return std::abs(round.median_us - time.median_us);
  };
  result.kernels = std::ranges::min_element(rounds, {}, off_median)->kernels;
  result.time = std::move(time);
}

void add_session(const Result& later, Result& result) {
  if (result.status != Status::ok) return;
  if (later.status != Status::ok) result = later;
  if (!later.time || !result.time) return;
  Timing& time = result.time.value();
  const Timing& more = later.time.value();
  if (more.timer != time.timer) {
    result.status = Status::crashed;
    result.reason =
        fmt::format("one session was timed by {} and another by {}", time.timer, more.timer);
    result.time.reset();
    return;
  }
  result.notes.insert(later.notes.begin(), later.notes.end());  // it may have taken another form
  result.accuracy = coarser_of(result.accuracy, later.accuracy);
  if (!later.interleaved) mark_not_interleaved(result);
  const double share =
      1.0 * more.rounds_us.size() / (time.rounds_us.size() + more.rounds_us.size());
  const auto append = [](auto& to, const auto& from) {
    to.insert(to.end(), from.begin(), from.end());
  };
  append(time.rounds_us, more.rounds_us);
  append(time.sessions, more.sessions);
  append(time.calibration_us, more.calibration_us);
  if (time.calibration_us.size() != time.rounds_us.size()) time.calibration_us.clear();
  append(time.read_loop_us, more.read_loop_us);
  if (time.read_loop_us.size() != time.rounds_us.size()) time.read_loop_us.clear();
  time.calls += more.calls;
  if (time.other_load && more.other_load)
    time.other_load = std::lerp(*time.other_load, *more.other_load, share);
  // The span and the host's time keep their ratio to the median, which is taken afresh.
  const auto ratio = [&](double Timing::* field) {
    return std::lerp(time.*field / time.median_us, more.*field / more.median_us, share);
  };
  const double span = ratio(&Timing::span_us);
  const double host = ratio(&Timing::host_us);
  summarise(time);
  time.span_us = span * time.median_us;
  time.host_us = host * time.median_us;
  add_cautions(later.cautions, result);
}

void note_noise(double precision, Result& result) {
  if (!result.time || is_precise(result.time->rounds_us, precision)) return;
  const Timing& time = *result.time;
  const double width = std::max(time.ci_us[1] - time.median_us, time.median_us - time.ci_us[0]);
  add_cautions({{Caution::kNoisy, fmt::format("±{:.1f}% after {} rounds, where ±{:g}% was asked",
                                              100 * width / time.median_us, time.rounds_us.size(),
                                              100 * precision)}},
               result);
}

}  // namespace sdpa
