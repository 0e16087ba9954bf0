#include "bench/config/measure_keys.h"

#include <algorithm>

#include "bench/base/values.h"
#include "bench/config/draft.h"
#include "bench/results/statistics.h"

namespace sdpa {
namespace {

template <class Enum>
MeasureKey word_key(std::string_view name, Enum Measure::* field, const auto& words,
                    std::string_view help) {
  const auto read = [=](Measure& measure, const Node& node) {
    measure.*field = node.read([&](auto& text) { return parse_name(text, words); });
  };
  return {name, help, read, names_in(words)};
}

template <class Integer>
MeasureKey integer_key(std::string_view name, Integer Measure::* field, std::int64_t low,
                       std::int64_t high, std::string_view help) {
  return {name, help,
          [=](Measure& measure, const Node& node) { measure.*field = node.integer(low, high); }};
}

MeasureKey time_key(std::string_view name, double Measure::* field, std::string_view help) {
  return {name, help,
          [=](Measure& measure, const Node& node) { measure.*field = node.read(parse_seconds); }};
}

void read_precision(Measure& measure, const Node& node) {
  measure.precision = node.read([](const std::string& text) {
    return text.ends_with('%') ? parse_number(text.substr(0, text.size() - 1)) / 100
                               : parse_number(text);
  });
  if (!(measure.precision > 0 && measure.precision < 1)) {
    node.fail("takes a share such as 0.02, or a percentage such as 2%");
  }
}

void read_counters(Measure& measure, const Node& node) { measure.counters = node.read(parse_bool); }

void read_metrics(Measure& measure, const Node& node) {
  measure.metrics.clear();
  for (const Node& item : node.one_or_more()) {
    for (const std::string& name : split(item.scalar(), ",")) measure.metrics.push_back(name);
  }
}

}  // namespace

std::span<const MeasureKey> measure_keys() {
  static const std::vector<MeasureKey> keys{
      word_key("timer", &Measure::timer, kTimerNames, "What times a call"),
      word_key("cache", &Measure::cache, kCacheNames, "The caches' state before each call"),
      word_key("load", &Measure::load, kLoadNames, "Short rounds with rests, or a heated device"),
      word_key("launch", &Measure::launch, kLaunchNames, "Plain calls, or CUDA graph replay"),
      word_key("caller", &Measure::caller, kCallerNames, "What calls native backends and plugins"),
      integer_key("traffic", &Measure::traffic, 0, std::int64_t{1} << 40,
                  "Under cache: model, the bytes that the model reads between two calls"),
      word_key("kv_cache", &Measure::kv_cache, kKvCacheNames,
               "Under cache: model, whether K and V are written anew for each token"),
      integer_key("threads", &Measure::threads, 1, 4096, "Threads of every CPU backend"),
      {"precision", "Rounds stop when the median's interval is this narrow", read_precision},
      time_key("budget", &Measure::budget_s, "Time for the rounds of one result"),
      time_key("timeout", &Measure::timeout_s, "Time for one step of a backend"),
      time_key("warmup", &Measure::warmup_s, "Time for untimed rounds before a backend's first"),
      integer_key("min_rounds", &Measure::min_rounds, kFewestRounds, 10000,
                  "Rounds before precision may stop them"),
      integer_key("max_rounds", &Measure::max_rounds, kFewestRounds, 10000, "The most rounds"),
      integer_key("sessions", &Measure::sessions, 1, 100,
                  "Sets of fresh workers over which a case's rounds are spread"),
      integer_key("seed", &Measure::seed, 0, kMaxSeed, "Draws inputs, samples and orders"),
      {"counters", "Whether to read hardware counters", read_counters},
      {"metrics", "Further hardware counters, by name", read_metrics},
  };
  return keys;
}

std::vector<std::string_view> measure_key_names() {
  std::vector<std::string_view> names;
  for (const MeasureKey& key : measure_keys()) names.push_back(key.name);
  return names;
}

void read_measure(const Node& section, Measure& measure) {
  for (const Node& entry : section.entries(measure_key_names())) {
    std::ranges::find(measure_keys(), entry.key, &MeasureKey::name)->read(measure, entry);
  }
  // The one that was written wins over the other.
  if (measure.min_rounds <= measure.max_rounds) return;
  const Node* most = section.find("max_rounds");
  if (most && section.find("min_rounds")) most->fail("is less than min_rounds");
  measure.min_rounds = measure.max_rounds = most ? measure.max_rounds : measure.min_rounds;
}

}  // namespace sdpa
