#include "bench/report/repro.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>

#include "bench/problem/axes.h"
#include "bench/results/efficiency.h"
#include "bench/results/format.h"
#include "bench/results/merge.h"
#include "bench/results/pairing.h"

namespace sdpa {
namespace {

Words quoted(Words words) {
  for (std::string& word : words) word = escape_shell(word);
  return words;
}

void append(Words& words, const Words& more) {
  words.insert(words.end(), more.begin(), more.end());
}

// The conditions that are not the device's defaults, but for those that only shorten a run.
Words measure_arguments(const Run& run) {
  const Measure& measure = run.measure;
  const Measure usual;
  Words words;
  const auto set = [&](bool differs, const char* key, const std::string& value) {
    if (differs) append(words, {"--set", fmt::format("measure.{}={}", key, value)});
  };
  if (!is_cuda(run) && measure.threads > 0) words = {"--threads", std::to_string(measure.threads)};
  set(measure.timer == Timer::events, "timer", name_of(measure.timer));
  set(measure.cache == (is_cuda(run) ? Cache::warm : Cache::cold), "cache", name_of(measure.cache));
  set(measure.cache == Cache::model, "cache", name_of(measure.cache));
  set(measure.traffic != usual.traffic, "traffic", std::to_string(measure.traffic));
  set(measure.kv_cache != usual.kv_cache, "kv_cache", name_of(measure.kv_cache));
  set(measure.caller != usual.caller, "caller", name_of(measure.caller));
  set(measure.load != usual.load, "load", name_of(measure.load));
  set(measure.launch != usual.launch, "launch", name_of(measure.launch));
  set(measure.seed != usual.seed, "seed", std::to_string(measure.seed));
  set(measure.timeout_s != usual.timeout_s, "timeout", fmt::format("{}s", measure.timeout_s));
  set(measure.budget_s > usual.budget_s, "budget", fmt::format("{}s", measure.budget_s));
  set(!measure.metrics.empty(), "metrics", "[" + join(measure.metrics, ",") + "]");
  if (measure.counters) words.emplace_back("--counters");
  return words;
}

bool is_plain(const std::string& word, std::string_view signs) {
  return !word.empty() && word[0] != '-' && std::ranges::all_of(word, [&](char letter) {
    return std::isalnum(letter & 0xff) != 0 || signs.find(letter) != std::string_view::npos;
  });
}

// The short flags are split at commas, dots and equals signs. The long form takes any text.
Words naming_arguments(const std::string& name, const BackendInfo& backend,
                       bool with_python = false) {
  const auto fits_a_flag = [](const auto& option) {
    const auto& [key, value] = option;
    return is_plain(key, "_-") && !value.starts_with('[') && value.find(',') == std::string::npos;
  };
  if (with_python || !is_plain(name, "_-.@+") ||
      !std::ranges::all_of(backend.options, fits_a_flag) ||
      backend.use.find(',') != std::string::npos) {
    Json json{{"name", name}, {"use", backend.use}};
    if (!backend.options.empty()) json["options"] = backend.options;
    if (with_python) json["python"] = backend.python;
    return {"--backend", to_text(json)};
  }
  const bool renamed = !backend.use.empty() && backend.use != name;
  Words words{"--backend", renamed ? name + "=" + backend.use : name};
  for (const auto& [key, value] : backend.options) {
    append(words, {"--option", fmt::format("{}.{}={}", name, key, value)});
  }
  return words;
}

}  // namespace

Words case_arguments(const Case& c) { return quoted(flags_of(c)); }

Words backend_arguments(const Run& run, const BackendInfo& backend) {
  const Run& origin = origin_of(run, backend.name);
  std::string name = &origin == &run ? backend.name : own_name(origin, backend);
  if (backend.copy && name.ends_with(kBaseSuffix)) name.resize(name.size() - kBaseSuffix.size());
  Words words = naming_arguments(name, backend);
  // Without these it could load the checkout's code in place of its copy's.
  if (backend.copy)
    append(words, {"--project", backend.copy->project, "--project-copy", backend.copy->folder});
  if (!backend.python.empty()) append(words, {"--python", backend.python});
  const std::string device = fact_of(origin.environment, "device_id");
  if (!device.empty()) append(words, {"--device", device});
  append(words, measure_arguments(origin));
  return quoted(words);
}

Words repro_program(bool timed) {
  return timed ? Words{"sdpa-bench"} : Words{"sdpa-bench", "support"};
}

Words repro_command(const Run& run, const BackendInfo& backend, const Case& c, bool timed) {
  Words command = repro_program(timed);
  append(command, case_arguments(c));
  append(command, backend_arguments(run, backend));
  return command;
}

Words paired_repro_command(const Run& run, const BackendInfo& partner, const BackendInfo& backend,
                           const Case& c) {
  Words command = repro_command(run, backend, c, true);
  const bool has_own_python = !partner.python.empty() && partner.python != backend.python;
  if (partner.copy && partner.name.ends_with(kBaseSuffix)) {
    append(command, quoted({"--against", partner.copy->folder}));
  } else {
    append(command, quoted(naming_arguments(partner.name, partner, has_own_python)));
    append(command, quoted({"--baseline", partner.name}));
  }
  append(command, quoted({"--threshold", fmt::format("{:g}", 100 * run.threshold.value()), "--set",
                          fmt::format("measure.sessions={}", run.measure.sessions)}));
  return command;
}

std::string wrap_command(const Words& command, std::size_t indent, std::size_t width) {
  std::string text(indent, ' ');
  std::size_t used = indent;
  for (std::size_t i = 0; i < command.size(); ++i) {
    std::string piece = command[i];
    const bool has_value = i + 1 < command.size() && !command[i + 1].starts_with("--");
    if (has_value && indent + width_of(piece + command[i + 1]) + 5 <= width) {
      piece += " " + command[++i];
    }
    if (used > indent && used + width_of(piece) + 3 > width) {
      text.append(" \\\n").append(indent + 1, ' ');
      used = indent + 1;
    }
    const std::size_t space = used > indent ? 1 : 0;
    text.append(space, ' ').append(piece);
    used += space + width_of(piece);
  }
  return text + '\n';
}

}  // namespace sdpa
