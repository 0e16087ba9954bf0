#include "bench/results/merge.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <iterator>
#include <map>
#include <set>

#include "bench/base/errors.h"
#include "bench/results/conditions.h"
#include "bench/results/efficiency.h"
#include "bench/results/format.h"
#include "bench/results/privacy.h"

namespace sdpa {
namespace {

namespace fs = std::filesystem;

// 0 for a whole run.
int shard_count(const Run& run) {
  if (run.shard) return run.shard->count;
  return run.missing_shards.empty() ? 0 : run.missing_shards[0].count;
}

bool holds_shard(const Run& run, int index) {
  if (run.shard) return run.shard->index == index;
  return std::ranges::count(run.missing_shards, index, &Shard::index) == 0;
}

bool agree_where_shared(const Facts& a, const Facts& b) {
  return std::ranges::all_of(a, [&](const auto& fact) {
    return !b.contains(fact.first) || b.at(fact.first) == fact.second;
  });
}

Facts conditions_but_timer(const Run& run) {
  Facts conditions = conditions_of(run);
  conditions.erase("timer");
  return conditions;
}

// Shards of one plan with other code, another gate or another kind of device are different runs.
bool belong_together(const Run& a, const Run& b) {
  const auto agree = [&](const char* key) {
    return fact_of(a.environment, key) == fact_of(b.environment, key);
  };
  const auto same_code = [](const BackendInfo& x, const BackendInfo& y) {
    const bool both_ran = x.unavailable.empty() && y.unavailable.empty();
    return x.name == y.name && (!both_ran || (x.hash == y.hash && x.notes == y.notes));
  };
  return shard_count(a) > 0 && shard_count(a) == shard_count(b) && a.plan == b.plan &&
         a.label == b.label && a.threshold == b.threshold && a.baseline == b.baseline &&
         agree("device") && agree("processor") && agree("commit") && agree("build") &&
         std::ranges::all_of(steering_variables(), agree) &&
         agree_where_shared(a.sources, b.sources) && agree_where_shared(a.lookups, b.lookups) &&
         conditions_but_timer(a) == conditions_but_timer(b) &&
         std::ranges::equal(a.backends, b.backends, same_code);
}

template <class T>
void move_to_end(std::vector<T>& from, std::vector<T>& to) {
  to.insert(to.end(), std::make_move_iterator(from.begin()), std::make_move_iterator(from.end()));
  from.clear();
}

Facts joint_environment(const std::vector<Run>& shards) {
  std::map<std::string, std::set<std::string>> values;
  for (const Run& shard : shards) {
    for (const auto& [key, value] : shard.environment) values[key].insert(value);
  }
  Facts facts;
  for (const auto& [key, distinct] : values) {
    // The commands that repeat a result need one device.
    facts[key] =
        key == "device_id" ? *distinct.begin() : join({distinct.begin(), distinct.end()}, ", ");
  }
  return facts;
}

std::vector<Shard> missing_from(const std::vector<Run>& shards) {
  std::vector<Shard> missing;
  for (int index = 0, count = shard_count(shards[0]); index < count; ++index) {
    const auto copies =
        std::ranges::count_if(shards, [&](const Run& run) { return holds_shard(run, index); });
    if (copies == 0) missing.push_back({index, count});
    if (copies > 1) {
      throw InputError(fmt::format(
          "shard {}/{} of '{}' is given {} times; runs to be set side by side need a --label each",
          index, count, one_line(shards[0].name), copies));
    }
  }
  return missing;
}

Run merge_shards(std::vector<Run> shards) {
  if (shard_count(shards[0]) == 0) return std::move(shards[0]);
  std::ranges::sort(shards, {}, [](const Run& run) { return run.shard ? run.shard->index : -1; });
  const std::vector<Shard> missing = missing_from(shards);
  Facts environment = joint_environment(shards);
  Run merged = std::move(shards[0]);
  for (std::size_t i = 1; i < shards.size(); ++i) {
    Run& shard = shards[i];
    merged.started = std::min(merged.started, shard.started);
    merged.complete = merged.complete && shard.complete;
    merged.sources.merge(shard.sources);
    merged.lookups.merge(shard.lookups);
    for (std::size_t j = 0; j < shard.backends.size(); ++j) {
      const BackendInfo& info = shard.backends[j];
      if (info.required && !info.unavailable.empty()) merged.backends[j] = info;
    }
    if (!merged.peaks) merged.peaks = shard.peaks;
    if (shard.peaks) raise_peaks(*merged.peaks, *shard.peaks);
    for (Span& span : shard.trace)
      span.process += fmt::format(" (shard {})", shard.shard ? shard.shard->index : 0);
    move_to_end(shard.results, merged.results);
    move_to_end(shard.trace, merged.trace);
  }
  merged.shard.reset();
  merged.missing_shards = missing;
  merged.environment = std::move(environment);
  // Shards do not record the config's order. This one does not depend on how they were split.
  std::ranges::stable_sort(merged.results, [](const Result& a, const Result& b) {
    const int order = strverscmp(a.sweeps[0].sweep.c_str(), b.sweeps[0].sweep.c_str());
    return (order != 0 ? order : strverscmp(a.id.c_str(), b.id.c_str())) < 0;
  });
  return merged;
}

// Each run keeps its label if it has one. The rest take the first fact that tells all apart.
void label_apart(std::vector<Run>& runs) {
  const auto labels_by = [&](const std::function<std::string(const Run&)>& fact) {
    Words labels;
    for (const Run& run : runs) labels.push_back(run.label.empty() ? fact(run) : run.label);
    const std::set distinct(labels.begin(), labels.end());
    return distinct.size() == runs.size() && !distinct.contains("") ? labels : Words();
  };
  Words labels = labels_by([](const Run& run) { return run.name; });
  if (labels.empty())
    labels =
        labels_by([](const Run& run) { return hashed_host(fact_of(run.environment, "host")); });
  for (const char* key : {"version", "commit"}) {
    if (labels.empty())
      labels = labels_by([&](const Run& run) { return clip(fact_of(run.environment, key), 12); });
  }
  for (std::size_t i = 0; i < runs.size(); ++i) {
    std::string& label = runs[i].label;
    label =
        labels.empty() ? fmt::format("{}{}{}", label, label.empty() ? "" : "-", i + 1) : labels[i];
  }
}

Run side_by_side(std::vector<Run> runs) {
  label_apart(runs);
  Run all{.started = runs[0].started,
          .environment = joint_environment(runs),
          .measure = runs[0].measure};
  Words names;
  for (Run& run : runs) {
    const std::string suffix = "@" + run.label;
    for (BackendInfo& info : run.backends) info.name += suffix;
    for (Result& result : run.results) result.backend += suffix;
    for (Span& span : run.trace) span.process += suffix;
    if (!run.baseline.empty()) run.baseline += suffix;
    if (std::ranges::count(names, run.name) == 0) names.push_back(run.name);
    all.complete = all.complete && run.complete;
    all.backends.insert(all.backends.end(), run.backends.begin(), run.backends.end());
    for (const Model& model : run.models) {
      if (std::ranges::count(all.models, model) == 0) all.models.push_back(model);
    }
    for (const WholeStep& step : run.steps) {
      if (std::ranges::count(all.steps, step) == 0) all.steps.push_back(step);
    }
    move_to_end(run.results, all.results);
    move_to_end(run.trace, all.trace);
  }
  all.name = listing(names);
  all.parts = std::move(runs);

  std::map<std::string, std::size_t> order;
  for (const Result& result : all.results) order.try_emplace(result.id, order.size());
  std::ranges::stable_sort(all.results, {},
                           [&](const Result& result) { return order.at(result.id); });
  return all;
}

}  // namespace

std::string own_name(const Run& part, const BackendInfo& backend) {
  const std::string suffix = "@" + part.label;
  return backend.name.substr(
      0, backend.name.size() - (backend.name.ends_with(suffix) ? suffix.size() : 0));
}

std::vector<Run> parts_of(const Run& all) {
  std::vector<Run> parts = all.parts;
  for (Run& part : parts) {
    for (BackendInfo& info : part.backends) {
      const std::string name = own_name(part, info);
      for (const Result& result : all.results) {
        if (result.backend == info.name) part.results.emplace_back(result).backend = name;
      }
      if (part.baseline == info.name) part.baseline = name;
      info.name = name;
    }
  }
  return parts;
}

Run combine(std::vector<Run> runs) {
  if (runs.size() == 1 && !runs[0].parts.empty()) return std::move(runs[0]);
  std::vector<std::vector<Run>> groups;
  const auto add = [&](Run& run) {
    const auto group =
        std::ranges::find_if(groups, [&](const auto& g) { return belong_together(g[0], run); });
    (group == groups.end() ? groups.emplace_back() : *group).push_back(std::move(run));
  };
  for (Run& run : runs) {
    if (run.parts.empty()) {
      add(run);
    } else {
      for (Run& part : parts_of(run)) add(part);
    }
  }
  std::vector<Run> wholes;
  wholes.reserve(groups.size());
  for (std::vector<Run>& group : groups) wholes.push_back(merge_shards(std::move(group)));
  return wholes.size() == 1 ? std::move(wholes[0]) : side_by_side(std::move(wholes));
}

fs::path folder_of(const fs::path& input) {
  return fs::is_directory(input) ? input : fs::absolute(input).parent_path();
}

Run read_run_for(const fs::path& input, const fs::path& out) {
  Run run = read_run(input);
  for (Result& result : run.results) {
    if (result.tensors.empty()) continue;
    result.tensors =
        fs::relative(fs::absolute(folder_of(input) / result.tensors), fs::absolute(out));
  }
  return run;
}

bool is_stored_in(const fs::path& out, const Words& inputs) {
  std::error_code missing;
  return inputs.size() == 1 &&
         fs::equivalent(results_file(inputs[0]), out / "results.json", missing);
}

bool holds_another_run(const fs::path& out, const Run& run, const Words& inputs) {
  const auto is_out = [&](const auto& input) { return fs::equivalent(folder_of(input), out); };
  if (fs::exists(out / "journal.jsonl") && std::ranges::none_of(inputs, is_out)) return true;
  if (!fs::exists(out / "results.json") || fs::is_empty(out / "results.json")) return false;
  const auto key_of = [](const Result& result) {
    return fmt::format("{}\n{}\n{}\n{}", result.id, result.backend, name_of(result.status),
                       result.time ? result.time->median_us : 0);
  };
  std::set<std::string> kept;
  for (const Result& result : run.results) kept.insert(key_of(result));
  return std::ranges::any_of(read_run(out).results,
                             [&](const Result& old) { return !kept.contains(key_of(old)); });
}

void set_baseline(Run& run, const std::string& name) {
  if (std::ranges::count(run.results, name, &Result::backend) == 0) {
    throw InputError(fmt::format("--baseline: no result is of the backend '{}'", name));
  }
  const auto is_paired = [](const Run& some) { return some.threshold.has_value(); };
  if (name != run.baseline && (is_paired(run) || std::ranges::any_of(run.parts, is_paired))) {
    throw InputError("--baseline: a paired run's gate depends on its baseline, so that stays");
  }
  run.baseline = name;
  for (Run& part : run.parts) part.baseline = name;
}

std::vector<std::vector<Difference>> unmerged_differences(const std::vector<Run>& parts) {
  std::vector<std::vector<Difference>> all;
  for (std::size_t i = 1; i < parts.size(); ++i) {
    const Run& a = parts[i - 1];
    const Run& b = parts[i];
    if (a.plan != b.plan || a.missing_shards.empty() || b.missing_shards.empty()) continue;
    std::vector<Difference> some = differences(environment_of(a), environment_of(b));
    if (!some.empty()) all.push_back(std::move(some));
  }
  return all;
}

}  // namespace sdpa
