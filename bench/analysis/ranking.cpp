// Winners and ties, of a case and of a sweep.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <span>
#include <tuple>

#include "bench/analysis/analysis.h"
#include "bench/analysis/cache_formats.h"
#include "bench/analysis/rounds.h"
#include "bench/base/numbers.h"
#include "bench/results/conditions.h"
#include "bench/results/statistics.h"

namespace sdpa {
namespace {

// Two runs of one kernel differ by this much, however steady the rounds of each.
constexpr double kLeastDifference = 1.01;

// What two processes that run one kernel on one case seldom differ by more than.
constexpr double kCpuProcessNoise = 0.09;
// Where their threads and buffers happen to lie adds this, which only a short call feels.
constexpr double kCpuProcessNoiseUs = 3;
constexpr double kMostProcessNoise = 0.3;
constexpr double kGpuProcessNoise = 0.03;
// Times that variance, where the luck of their pages decides how much of a case the caches keep.
constexpr double kEdgeVariance = 3;
// Interference only ever adds time. So a backend whose best round is this far behind another's
// median is slower, however wild some of that one's rounds were.
constexpr double kBeyondInterference = 1.5;

bool is_at_the_caches_edge(const Entry& entry) {
  const Run& run = *entry.origin;
  const Result& result = *entry.result;
  if (is_cuda(run) || !run.peaks || run.measure.cache != Cache::warm) return false;
  const double share = 1.0 * result.bytes / run.peaks->cache_bytes;
  return share > 0.25 && share < 2 && !is_compute_intense(result);
}

Ratio ratio_of_rounds(const Entry& a, const Entry& b) {
  const Timing& x = *a.result->time;
  const Timing& y = *b.result->time;
  const double value = x.median_us / y.median_us;
  const std::vector<double> logs = pooled(log_ratios(x, y));
  if (a.origin != b.origin || a.result->id != b.result->id ||
      !were_interleaved(*a.result, *b.result) || logs.size() < kFewestRounds) {
    return {value, {x.ci_us[0] / y.ci_us[1], x.ci_us[1] / y.ci_us[0]}};
  }
  const auto [low, high] = median_interval(logs);
  // Under drift the ratio of the medians can lie outside what the pairs give.
  return {value, {std::min(value, std::exp(low)), std::max(value, std::exp(high))}};
}

// How many times as long the calibration workload took beside `a` as beside `b`.
double drift_between(const Timing& a, const Timing& b) {
  if (a.calibration_us.empty() || b.calibration_us.empty()) return 1;
  const double drift = median(a.calibration_us) / median(b.calibration_us);
  return drift > 0 && std::isfinite(drift) ? drift : 1;
}

// `rivals` are alike in their conditions. The exact ones are first, and of those the fastest.
void rank_rivals(std::span<Entry> rivals, std::optional<std::size_t> today) {
  Entry& best = rivals.front();
  best.place = Place::alone;
  for (Entry& entry : rivals) entry.has_rival = rivals.size() > 1;
  for (Entry& entry : rivals.subspan(1)) {
    if (best.is_exact() && !entry.is_exact()) {
      entry.place = Place::lossy;
      continue;
    }
    entry.place = is_slower(ratio_of(entry, best)) ? Place::behind : Place::tie;
    if (best.place != Place::tie)
      best.place = entry.place == Place::tie ? Place::tie : Place::winner;
  }
  auto baseline = std::ranges::min_element(rivals, {}, &Entry::backend);
  if (const std::string& name = baseline->origin->baseline; !name.empty()) {
    baseline =
        std::ranges::find_if(rivals, [&](const Entry& e) { return e.result->backend == name; });
  } else if (today) {
    baseline = std::ranges::find(rivals, *today, &Entry::backend);
  }
  if (baseline == rivals.end()) return;
  baseline->is_baseline = true;
  for (Entry& entry : rivals) entry.speedup = baseline->median_us() / entry.median_us();
}

// The ranked entries of each of a sweep's cases under one set of conditions, fastest first.
using TimedCases = std::vector<std::vector<const Entry*>>;

struct Tally {
  std::size_t backend = 0;
  std::size_t ran = 0;
  std::size_t led = 0;
  double log_time = 0;  // summed; a case that it did not run counts at that case's slowest time
};

const Entry* find_entry(const std::vector<const Entry*>& entries, std::size_t backend) {
  const auto found = std::ranges::find(entries, backend, &Entry::backend);
  return found == entries.end() ? nullptr : *found;
}

// The best first. One that ran under half as many cases as another cannot win.
std::vector<Tally> tallies_of(const TimedCases& timed, std::size_t backends) {
  std::vector<Tally> tallies;
  std::size_t most = 0;
  for (std::size_t backend = 0; backend < backends; ++backend) {
    Tally tally{backend};
    for (const auto& entries : timed) {
      const Entry* entry = find_entry(entries, backend);
      tally.ran += entry != nullptr;
      tally.led += entry != nullptr && entry->leads();
      tally.log_time += std::log((entry ? entry : entries.back())->median_us());
    }
    most = std::max(most, tally.ran);
    if (tally.ran > 0) tallies.push_back(tally);
  }
  std::ranges::sort(tallies, {}, [most](const Tally& t) {
    return std::tuple(2 * t.ran < most, t.log_time, most - t.ran, t.backend);
  });
  return tallies;
}

struct Margin {
  Ratio ratio;  // the geometric mean, with the cases' noise taken as independent
  std::size_t cases = 0;
  // One wild round can stretch the mean's interval, but not take away a lead in most cases.
  bool is_clear = false;
};

Margin margin_of(const TimedCases& timed, std::size_t rival, std::size_t winner) {
  double sum = 0;
  std::array<double, 2> squares{};
  std::size_t count = 0;
  std::size_t won = 0;
  bool never_behind = true;
  for (const auto& entries : timed) {
    const Entry* a = find_entry(entries, rival);
    const Entry* b = find_entry(entries, winner);
    if (!a || !b) continue;
    const Ratio ratio = ratio_of(*a, *b);
    sum += std::log(ratio.value);
    for (const int side : {0, 1}) {
      squares.at(side) += std::pow(std::log(ratio.interval.at(side) / ratio.value), 2);
    }
    ++count;
    won += is_slower(ratio) ? 1 : 0;
    never_behind = never_behind && ratio.value >= 1;
  }
  if (count == 0) return {};
  const auto mean = [&](double offset) { return std::exp((sum + offset) / count); };
  Ratio ratio{mean(0), {mean(-std::sqrt(squares[0])), mean(std::sqrt(squares[1]))}};
  // Part of a process's luck stays with it from case to case.
  constexpr double kMostAveraged = 4;
  if (count > 1) ratio = with_process_noise(ratio, *timed[0][0]->origin, HUGE_VAL, kMostAveraged);
  return {ratio, count, is_slower(ratio) || (never_behind && 2 * won > count)};
}

std::size_t faults_of(const Analysis& analysis, const Sweep& sweep, std::size_t backend) {
  return std::ranges::count_if(sweep.cases, [&](const SweepCase& c) {
    const Entry* entry = analysis.cases[c.index].find(backend);
    return entry && is_fault(entry->result->status);
  });
}

// What a reader who takes the winner for every case should know.
Words reservations(const Analysis& analysis, const Sweep& sweep, const std::vector<Tally>& tallies,
                   const std::vector<std::size_t>& winners, std::size_t timed, bool has_lossy) {
  Words sentences;
  Words leaders;
  for (const Tally& tally : tallies) {
    const std::string& name = analysis.backends[tally.backend].name;
    if (tally.led > 0) leaders.push_back(fmt::format("{} in {}", name, tally.led));
    if (std::ranges::count(winners, tally.backend) == 0) continue;
    const std::size_t faults = faults_of(analysis, sweep, tally.backend);
    if (tally.ran == timed && faults == 0) continue;
    sentences.push_back(fmt::format("{} has a time for {} of {} cases{}.", name, tally.ran,
                                    sweep.cases.size(),
                                    faults > 0 ? fmt::format(", and failed {}", faults) : ""));
  }
  if (timed > 1 && tallies.size() > 1) {
    const bool is_clean = leaders.size() == 1 && tallies[0].led == timed;
    const std::string all = timed == 2 ? "both" : fmt::format("all {}", timed);
    sentences.insert(sentences.begin(), is_clean ? fmt::format("Fastest in {} cases.", all)
                                                 : fmt::format("Fastest or tied, of {} cases: {}.",
                                                               timed, join(leaders, ", ")));
  }
  if (const std::size_t rest = sweep.cases.size() - timed; rest > 0) {
    sentences.push_back(fmt::format("No {}backend has a time for {}.", has_lossy ? "exact " : "",
                                    quantity(rest, "other case")));
  }
  return sentences;
}

// Quantised or not. One that dequantises loses by far more on the former.
bool spans_formats(const TimedCases& timed) {
  std::set<std::string> formats;
  for (const auto& entries : timed) {
    const Case& c = entries[0]->result->problem;
    formats.insert(is_quantised(c) ? format_name(c) : "");
  }
  return formats.size() > 1;
}

Standing standing_in(const Analysis& analysis, const Sweep& sweep, const TimedCases& timed,
                     bool has_lossy) {
  const std::vector<Tally> tallies = tallies_of(timed, analysis.backends.size());
  const Tally& best = tallies.front();
  Standing standing{.winners = {best.backend}};
  Words exceptions;
  double closest = HUGE_VAL;
  for (const Tally& rival : std::span(tallies).subspan(1)) {
    const std::string& name = analysis.backends[rival.backend].name;
    const auto [ratio, cases, is_clear] = margin_of(timed, rival.backend, best.backend);
    if (cases == 0) continue;
    const std::string over = cases < timed.size()
                                 ? fmt::format(" on the {} that both ran", quantity(cases, "case"))
                                 : "";
    if (is_clear) {
      // The margin is over what is run today, and else over the closest.
      const double distance = rival.backend == analysis.today ? 0 : ratio.value;
      if (distance >= closest) continue;
      closest = distance;
      standing.margin = fmt::format("{} as fast as {}{}", ratio_text(ratio.value), name, over);
    } else if (is_slower(inverse(ratio))) {
      exceptions.push_back(
          fmt::format("{} is {} as fast{}.", name, ratio_text(1 / ratio.value), over));
    } else if (2 * cases >= best.ran) {
      standing.winners.push_back(rival.backend);
    }
  }
  standing.headline = headline_of(analysis, standing);
  if (tallies.size() == 1)
    standing.margin =
        has_lossy ? "the only exact backend with a time" : "the only backend with a time";

  Words sentences =
      reservations(analysis, sweep, tallies, standing.winners, timed.size(), has_lossy);
  sentences.insert(sentences.end(), exceptions.begin(), exceptions.end());
  if (closest < HUGE_VAL && spans_formats(timed))
    sentences.emplace_back("The margin is a mean over formats of cache.");
  if (analysis.conditions.size() > 1) {
    sentences.push_back("With " + analysis.conditions[timed[0][0]->conditions] + ".");
  }
  standing.detail = join(sentences, " ");
  return standing;
}

}  // namespace

const char* name_of(Place place) {
  static const std::map<Place, const char*> kNames{
      {Place::unranked, ""}, {Place::alone, "alone"},   {Place::winner, "winner"},
      {Place::tie, "tie"},   {Place::behind, "behind"}, {Place::lossy, "lossy"}};
  return kNames.at(place);
}

std::string headline_of(const Analysis& analysis, const Standing& standing) {
  const char* verb = standing.winners.size() > 1 ? " tie" : standing.margin.empty() ? "" : " wins";
  return listing(analysis.names_of(standing.winners)) + verb;
}

bool is_slower(const Ratio& ratio) {
  return ratio.value > kLeastDifference && ratio.interval[0] > 1;
}

Ratio inverse(const Ratio& ratio) {
  return {1 / ratio.value, {1 / ratio.interval[1], 1 / ratio.interval[0]}};
}

Ratio with_process_noise(const Ratio& ratio, const Run& run, double call_us, double processes) {
  const double noise =
      (is_cuda(run)
           ? kGpuProcessNoise
           : kCpuProcessNoise +
                 kCpuProcessNoiseUs / std::max(call_us, kCpuProcessNoiseUs / kMostProcessNoise)) /
      std::sqrt(processes);
  const auto beyond = [&](double end) {
    return std::exp(std::hypot(std::log(end / ratio.value), noise));
  };
  return {ratio.value,
          {ratio.value / beyond(ratio.interval[0]), ratio.value * beyond(ratio.interval[1])}};
}

Ratio ratio_of(const Entry& a, const Entry& b) {
  const Timing& x = *a.result->time;
  const Timing& y = *b.result->time;
  const double sessions = std::max<double>(log_ratios(x, y).size(), 1);
  const bool is_at_edge = is_at_the_caches_edge(a) || is_at_the_caches_edge(b);
  Ratio ratio =
      with_process_noise(ratio_of_rounds(a, b), *a.origin, std::min(x.median_us, y.median_us),
                         sessions / (is_at_edge ? kEdgeVariance : 1));
  if (x.rounds_us.empty() || y.rounds_us.empty()) return ratio;
  auto& [low, high] = ratio.interval;
  const double best_x = std::ranges::min(x.rounds_us);
  const double best_y = std::ranges::min(y.rounds_us);
  // Where most rounds of one were disturbed, and not their partners, only its best shows that it is
  // slower.
  if (std::min(x.median_us / best_x, ratio.value / low) > kBeyondInterference)
    low = std::min(low, best_x / best_y / kBeyondInterference);
  if (std::min(y.median_us / best_y, high / ratio.value) > kBeyondInterference)
    high = std::max(high, best_x / best_y * kBeyondInterference);
  low = std::max(low, best_x / y.median_us / kBeyondInterference);
  high = std::min(high, x.median_us / best_y * kBeyondInterference);
  if (a.result->id != b.result->id) {
    const double drift = drift_between(x, y);
    (drift > 1 ? low : high) /= drift;
  }
  return ratio;
}

void rank(RankedCase& ranked, std::optional<std::size_t> today) {
  std::ranges::sort(ranked.entries, {}, [](const Entry& e) {
    return std::tuple(!e.ranked(), e.conditions, e.ranked() && !e.is_exact(),
                      e.ranked() ? e.median_us() : 0, e.backend);
  });
  const auto end = ranked.entries.end();
  for (auto first = ranked.entries.begin(); first != end && first->ranked();) {
    const auto last = std::find_if(first, end, [&](const Entry& e) {
      return !e.ranked() || e.conditions != first->conditions;
    });
    rank_rivals({first, last}, today);
    first = last;
  }
}

std::vector<Standing> standings_of(const Analysis& analysis, const Sweep& sweep) {
  std::vector<Standing> standings;
  for (std::size_t conditions = 0; conditions < analysis.conditions.size(); ++conditions) {
    TimedCases timed;
    std::set<std::size_t> lossy;
    for (const SweepCase& c : sweep.cases) {
      std::vector<const Entry*> entries;
      for (const Entry& entry : analysis.cases[c.index].entries) {
        if (!entry.ranked() || entry.conditions != conditions) continue;
        entries.push_back(&entry);
        if (!entry.is_exact()) lossy.insert(entry.backend);
      }
      if (!entries.empty()) timed.push_back(std::move(entries));
    }
    if (timed.empty()) continue;
    const bool has_exact =
        std::ranges::any_of(timed, [](const auto& entries) { return entries[0]->is_exact(); });
    for (auto& entries : timed)
      std::erase_if(entries, [&](const Entry* entry) { return has_exact && !entry->is_exact(); });
    std::erase_if(timed, [](const auto& entries) { return entries.empty(); });
    Standing& standing =
        standings.emplace_back(standing_in(analysis, sweep, timed, has_exact && !lossy.empty()));
    if (lossy.empty()) continue;
    standing.detail += fmt::format("{}{} {}.", standing.detail.empty() ? "" : " ",
                                   has_exact ? "Lossy, and so not competing:" : "All are lossy:",
                                   listing(analysis.names_of({lossy.begin(), lossy.end()})));
  }
  return standings;
}

}  // namespace sdpa
