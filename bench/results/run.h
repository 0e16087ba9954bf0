// Everything that results.json holds.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "bench/results/measure.h"
#include "bench/results/model.h"
#include "bench/results/result.h"

namespace sdpa {

// The device's limits, measured in this run with the run's threads.
struct Peaks {
  std::map<std::string, double>
      flops_per_s;                // by the case's dtype: the fastest unit that serves it
  double bytes_per_s = 0;         // reading main memory
  double cached_bytes_per_s = 0;  // reading the fastest cache; 0: not measured
  std::int64_t cache_bytes = 0;   // what the caches can hold between warm calls
  double launch_us = 0;           // the shortest call that the timer can see
};

// Where a backend of the user's project runs from. All are canonical in a live run.
struct ProjectCopy {
  std::filesystem::path project;  // which flags, configs and variables name
  std::filesystem::path folder;   // this side's version of it
  std::filesystem::path other;    // the other side's, or empty
};

struct BackendInfo {
  std::string name;
  std::string use;  // "flash", "torch.auto", "/path/libmine.so" or "/path/mine.py:function"
  Facts options;
  std::string python;  // its interpreter, if it has one
  std::string description;
  std::string unavailable;  // why, or empty
  std::string hash;         // SHA-256 of the plugin or script
  Facts notes;              // versions and the like
  // The run fails if it verifies nothing: it was asked for by name, and the device could run it.
  bool required = false;
  std::optional<ProjectCopy> copy;  // with --project
};

// A stretch of time for trace.json, on the machine's steady clock.
struct Span {
  std::string process;  // "coordinator", or a backend's name
  std::string track;    // "host", or such as "stream 7"
  std::string name;
  double start_us = 0;
  double duration_us = 0;
};

struct Shard {
  int index = 0;
  int count = 1;
};

// The calls that make up one step of a model or of a captured program.
struct WholeStep {
  struct Part {
    std::string id;
    std::int64_t calls = 0;
    std::string name;  // such as "encoder", where a model has several
    bool operator==(const Part&) const = default;
  };
  std::string name;  // of the model's sweep, or of the program's config
  std::vector<Part> parts;
  bool operator==(const WholeStep&) const = default;
};

// What `check` tried on one backend. Values are grouped by the property of a case that they belong
// to.
struct Coverage {
  using Values = std::map<std::string, std::vector<std::string>>;
  std::string backend;
  Values covered;
  Values not_covered;
  std::int64_t pairs = 0;      // of covered values that can meet in a case
  std::int64_t pairs_met = 0;  // in a case that the backend ran
  std::string thin;            // why that is too little to pass, or empty
};

struct Run {
  std::string name;
  std::string label;
  std::string started;              // ISO 8601, UTC
  bool complete = true;             // false after an interruption
  std::string baseline;             // a backend's name, or empty for the first that is ok
  std::optional<double> threshold;  // of the paired gate, where there is one: 0.05 is 5%
  std::optional<Shard> shard;
  std::vector<Shard> missing_shards;  // of a merge
  std::string plan;  // a digest of the cases, backends and conditions, equal in all shards
  // Always "device" (its name), "device_id" ("cpu" or "cuda:N"), "driver", "commit", "version"
  // and "host"; the rest depends on the device.
  Facts environment;
  Facts sources;  // the digest of each further file of code that a backend loaded, by its path
  Facts lookups;  // the same for those found along a search path, by "<name> of <backend>"
  Measure measure;
  std::optional<Peaks> peaks;
  std::vector<BackendInfo> backends;
  std::vector<Model> models;       // that the cases come from
  std::vector<WholeStep> steps;    // of the whole plan, before any filter or shard
  std::vector<Coverage> coverage;  // of a whole `check`
  std::vector<Result> results;     // by case, then in the order of `backends`
  std::vector<Span> trace;         // only with --trace
  // Runs set side by side, without their results. Their backends are named "name@label".
  std::vector<Run> parts;
};

}  // namespace sdpa
