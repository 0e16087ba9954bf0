// The conditions under which a run measures: the config's `measure` section.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "bench/base/enum_table.h"

namespace sdpa {

// `automatic` stands only until the device is known.
enum class Timer : std::uint8_t { automatic, cupti, events, steady };
enum class Cache : std::uint8_t { automatic, cold, warm, model };
enum class KvCache : std::uint8_t { copied, in_place };
enum class Caller : std::uint8_t { harness, pytorch };
enum class Load : std::uint8_t { burst, sustained };
enum class Launch : std::uint8_t { eager, graph };

// As written in configs and results.
inline constexpr auto kTimerNames = std::to_array<Named<Timer>>({{Timer::automatic, "auto"},
                                                                 {Timer::cupti, "cupti"},
                                                                 {Timer::events, "events"},
                                                                 {Timer::steady, "steady"}});
inline constexpr auto kCacheNames = std::to_array<Named<Cache>>({{Cache::automatic, "auto"},
                                                                 {Cache::cold, "cold"},
                                                                 {Cache::warm, "warm"},
                                                                 {Cache::model, "model"}});
inline constexpr auto kKvCacheNames =
    std::to_array<Named<KvCache>>({{KvCache::copied, "copied"}, {KvCache::in_place, "in_place"}});
inline constexpr auto kCallerNames =
    std::to_array<Named<Caller>>({{Caller::harness, "harness"}, {Caller::pytorch, "pytorch"}});
inline constexpr auto kLoadNames =
    std::to_array<Named<Load>>({{Load::burst, "burst"}, {Load::sustained, "sustained"}});
inline constexpr auto kLaunchNames =
    std::to_array<Named<Launch>>({{Launch::eager, "eager"}, {Launch::graph, "graph"}});

struct Measure {
  Timer timer = Timer::automatic;
  Cache cache = Cache::automatic;
  Load load = Load::burst;
  Launch launch = Launch::eager;
  Caller caller = Caller::harness;  // of native backends and plugins
  // Under Cache::model: the bytes that the model reads between two calls, with 0 for more than the
  // caches hold, and whether it writes all of K and V anew before a step of decoding.
  std::int64_t traffic = 0;
  KvCache kv_cache = KvCache::copied;
  int threads = 0;          // 0 until resolved: one per usable core
  double precision = 0.02;  // the median's interval, either side, as a share of the median
  double budget_s = 30;     // for the rounds of one result
  double timeout_s = 60;    // for one step of a backend; five times this for preparing
  double warmup_s = 0.3;    // of rounds that are thrown away before a worker's first, at least
  int min_rounds = 6;
  int max_rounds = 30;
  int sessions = 1;  // the rounds of a case are spread over so many sets of fresh workers
  std::uint64_t seed = 0;
  bool counters = false;
  std::vector<std::string> metrics;  // further hardware counters, by name
};

// What is done with each case, as the command and its flags choose.
struct Mode {
  bool timed = true;
  bool quick = false;  // few rounds, whatever the configs say; settings still win
  bool profile = false;
  bool trace = false;
};

inline const char* name_of(Timer timer) { return row_for(timer, kTimerNames).name.data(); }
inline const char* name_of(Cache cache) { return row_for(cache, kCacheNames).name.data(); }
inline const char* name_of(KvCache kind) { return row_for(kind, kKvCacheNames).name.data(); }
inline const char* name_of(Caller caller) { return row_for(caller, kCallerNames).name.data(); }
inline const char* name_of(Load load) { return row_for(load, kLoadNames).name.data(); }
inline const char* name_of(Launch launch) { return row_for(launch, kLaunchNames).name.data(); }

}  // namespace sdpa
