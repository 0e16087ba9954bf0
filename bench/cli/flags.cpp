#include "bench/cli/flags.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstring>

#include "bench/base/files.h"
#include "bench/base/values.h"
#include "bench/config/keys.h"
#include "bench/problem/axes.h"
#include "bench/results/privacy.h"
#include "bench/run/coordinator/progress.h"
#include "bench/run/coordinator/team.h"

namespace sdpa {
namespace {

using Words = std::vector<std::string>;

CLI::Option* add_repeatable(CLI::App& parser, const std::string& names, Words& values,
                            const std::string& help) {
  return parser.add_option(names, values, help)->allow_extra_args(false);
}

// One that may stand alone must not swallow the config that follows it.
void set_axis(Request& request, const std::string& key, const std::string& flag,
              bool may_stand_alone, std::string value) {
  if (may_stand_alone && (value.ends_with(".yaml") || value.ends_with(".yml"))) {
    request.configs.push_back(std::exchange(value, ""));
  }
  request.settings.push_back({key, may_stand_alone && value.empty() ? "true" : value, flag});
}

void add_axis_flag(CLI::App& parser, Request& request, std::string_view name, std::string help) {
  const std::string key(name);
  std::string flag = "--" + key;
  std::ranges::replace(flag, '_', '-');
  const bool may_stand_alone = key == "causal" || key == "sinks";
  const auto take = [=, &request](const CLI::results_t& values) {
    set_axis(request, key, flag, may_stand_alone, values.empty() ? "" : values.back());
    return true;
  };
  parser.add_option(flag, take, std::move(help))
      ->expected(may_stand_alone ? 0 : 1, 1)
      ->multi_option_policy(CLI::MultiOptionPolicy::Throw)
      ->type_name(may_stand_alone ? "[VALUES]" : "VALUES")
      ->group("Axes (commas sweep; each wins over the config)");
}

}  // namespace

void add_case_flags(CLI::App& parser, Request& request) {
  if (!request.hard_cases) {
    parser.add_option_function<Words>(
        "configs",
        [&request](const Words& files) {
          request.configs.insert(request.configs.end(), files.begin(), files.end());
        },
        "YAML files, or shipped configs by name");
  }
  for (const SweepKey& key : sweep_keys())
    add_axis_flag(parser, request, key.name, std::string(key.help));
  for (const Axis& axis : axes()) {
    const bool listed = axis.type == Axis::Type::word;
    add_axis_flag(parser, request, axis.name,
                  listed ? fmt::format("{}: {}", axis.help, fmt::join(axis.words, ", "))
                         : std::string(axis.help));
  }
  parser.add_option("--filter", request.filter, "Keep the cases whose id matches")
      ->type_name("REGEX");
  const auto set = [&request](const Words& settings) {
    for (const std::string& setting : settings) {
      const std::size_t sign = setting.find('=');
      if (sign == std::string::npos)
        throw InputError(fmt::format("--set: '{}' is not KEY=VALUE", setting));
      const std::string key = setting.substr(0, sign);
      request.settings.push_back({key, setting.substr(sign + 1), "--set " + key});
    }
  };
  parser.add_option_function<Words>("--set", set, "Set an axis, or such as measure.budget=2s")
      ->allow_extra_args(false)
      ->type_name("KEY=VALUE");
}

void add_setting_flag(CLI::App& parser, Request& request, const std::string& flag,
                      const std::string& key, const std::string& help) {
  parser.add_option_function<std::string>(
      flag,
      [=, &request](const std::string& value) { request.settings.push_back({key, value, flag}); },
      help);
}

CLI::Option* add_threshold_flag(CLI::App& parser, std::optional<double>& threshold,
                                const std::string& help) {
  const auto set = [&threshold](const std::string& text) {
    try {
      threshold = parse_number(text.substr(0, text.size() - text.ends_with('%'))) / 100;
    } catch (const InputError& error) {
      throw CLI::ValidationError("--threshold", error.what());
    }
    if (*threshold < 0) throw CLI::ValidationError("--threshold", "must not be negative");
  };
  return parser.add_option_function<std::string>("--threshold", set, help)->type_name("PERCENT");
}

ExitStatus ReportFlags::status_of(Outcome outcome) const {
  switch (outcome) {
    case Outcome::passed:
      return kFine;
    case Outcome::inconclusive:
      return allow_inconclusive ? kFine : kInconclusive;
    case Outcome::failed:
      break;
  }
  return kFailed;
}

Run ReportFlags::shown(Run run) const {
  if (!with_names) anonymise(run);
  return run;
}

void add_names_flag(CLI::App& parser, ReportFlags& flags) {
  parser.add_flag("--with-names", flags.with_names,
                  "Keep the host's name and home paths in the reports");
}

void add_inconclusive_flag(CLI::App& parser, ReportFlags& flags) {
  parser.add_flag("--allow-inconclusive", flags.allow_inconclusive,
                  "Exit 0, not 3, where the gate could have missed a slowdown");
}

void add_backend_flags(CLI::App& parser, BackendFlags& flags) {
  parser.add_option("--device", flags.device,
                    "cpu, cuda or cuda:N (default: CUDA where there is one)");
  add_repeatable(parser, "--backend,--attention-backend", flags.backends,
                 "Names, NAME=./libmine.so or NAME=./mine.py:function")
      ->type_name("A,B");
  add_repeatable(parser, "--option", flags.options, "An option of a backend")
      ->type_name("BACKEND.KEY=VALUE");
  parser.add_option("--python", flags.python, "The interpreter of Python backends")
      ->envname("SDPA_PYTHON");
}

std::string choose_device(const BackendFlags& flags) {
  if (!flags.device.empty()) return name_of(parse_device(folded(flags.device)));
  const auto failure = probe_cuda();
  if (!failure) return "cuda:0";
  if (!failure->gpu_is_there) return "cpu";
  throw InputError(
      fmt::format("cannot use the GPU: {}. To measure the CPU, pass --device cpu", failure->why));
}

// Not made canonical: a virtual environment's interpreter is a link.
std::string choose_python(const BackendFlags& flags) {
  if (flags.python.find('/') == std::string::npos) return flags.python;
  const std::filesystem::path path = std::filesystem::absolute(expand_home(flags.python));
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored) ? path / "bin/python" : path;
}

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0)
    return;
  throw std::runtime_error(fmt::format("cannot write to stdout: {}", std::strerror(errno)));
}

}  // namespace sdpa
