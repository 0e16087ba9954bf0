#include "bench/cli/flags.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>

#include "bench/base/text.h"
#include "bench/base/values.h"
#include "bench/config/keys.h"
#include "bench/problem/axes.h"
#include "bench/results/privacy.h"

namespace sdpa {
namespace {

CLI::Option* add_repeatable(CLI::App& parser, const std::string& names, Words& values,
                            const std::string& help) {
  return parser.add_option(names, values, help)->allow_extra_args(false);
}

// One that may stand alone must not swallow the config that follows it.
void set_axis(Arguments& arguments, const std::string& key, const std::string& flag,
              bool may_stand_alone, std::string value) {
  if (may_stand_alone && (value.ends_with(".yaml") || value.ends_with(".yml"))) {
    arguments.configs.push_back(std::exchange(value, ""));
  }
  arguments.settings.push_back({key, may_stand_alone && value.empty() ? "true" : value, flag});
}

void add_axis_flag(CLI::App& parser, Arguments& arguments, std::string_view name,
                   std::string help) {
  const std::string key(name);
  std::string flag = "--" + key;
  std::ranges::replace(flag, '_', '-');
  const Axis* axis = find_axis(key);
  const bool may_stand_alone = key == "causal" || (axis && axis->type == Axis::Type::boolean);
  const auto take = [=, &arguments](const CLI::results_t& values) {
    set_axis(arguments, key, flag, may_stand_alone, values.empty() ? "" : values.back());
    return true;
  };
  parser.add_option(flag, take, std::move(help))
      ->expected(may_stand_alone ? 0 : 1, 1)
      ->multi_option_policy(CLI::MultiOptionPolicy::Throw)
      ->type_name(may_stand_alone ? "[VALUES]" : "VALUES")
      ->group("Axes (commas sweep; each wins over the config)");
}

}  // namespace

void add_case_flags(CLI::App& parser, Arguments& arguments) {
  if (!arguments.hard_cases) {
    parser.add_option_function<Words>(
        "configs",
        [&arguments](const Words& files) {
          arguments.configs.insert(arguments.configs.end(), files.begin(), files.end());
        },
        "YAML files, or shipped configs by name");
  }
  for (const SweepKey& key : sweep_keys())
    add_axis_flag(parser, arguments, key.name, std::string(key.help));
  for (const Axis& axis : axes()) {
    const bool listed = axis.type == Axis::Type::word;
    add_axis_flag(parser, arguments, axis.name,
                  listed ? fmt::format("{}: {}", axis.help, fmt::join(axis.words, ", "))
                         : std::string(axis.help));
  }
  parser.add_option("--filter", arguments.filter, "Keep the cases whose id matches")
      ->type_name("REGEX");
  const auto set = [&arguments](const Words& settings) {
    for (const std::string& setting : settings) {
      const std::size_t sign = setting.find('=');
      if (sign == std::string::npos)
        throw InputError(fmt::format("--set: '{}' is not KEY=VALUE", setting));
      const std::string key = setting.substr(0, sign);
      arguments.settings.push_back({key, setting.substr(sign + 1), "--set " + key});
    }
  };
  parser.add_option_function<Words>("--set", set, "Set an axis, or such as measure.budget=2s")
      ->allow_extra_args(false)
      ->type_name("KEY=VALUE");
}

void add_setting_flag(CLI::App& parser, Arguments& arguments, const std::string& flag,
                      const std::string& key, const std::string& help) {
  parser.add_option_function<std::string>(
      flag,
      [=, &arguments](const std::string& value) {
        arguments.settings.push_back({key, value, flag});
      },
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

void add_project_flags(CLI::App& parser, ProjectArguments& arguments) {
  auto* project = parser
                      .add_option("--project", arguments.folder,
                                  "Your project, of which --against is then another copy")
                      ->type_name("DIR");
  parser.add_option("--project-copy", arguments.copy, "Run this copy in the project's place")
      ->type_name("DIR")
      ->needs(project);
  parser.add_option("--revision", arguments.revision, "Your project's commit, for the history");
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

void add_tables_flag(CLI::App& parser, ReportFlags& flags) {
  parser.add_flag("--tables", flags.tables, "Print every table and finding before the verdict");
}

void add_json_flag(CLI::App& parser, ReportFlags& flags) {
  parser.add_flag("--json", flags.json, "Print the verdict as JSON");
}

void add_names_flag(CLI::App& parser, ReportFlags& flags) {
  parser.add_flag("--with-names", flags.with_names,
                  "Keep the host's name and home paths in the reports");
}

void add_inconclusive_flag(CLI::App& parser, ReportFlags& flags) {
  parser.add_flag("--allow-inconclusive", flags.allow_inconclusive,
                  "Exit 0, not 3, where the gate could have missed a slowdown");
}

void add_backend_flags(CLI::App& parser, BackendArguments& arguments) {
  parser.add_option("--device", arguments.device,
                    "cpu, cuda or cuda:N (default: CUDA where there is one)");
  add_repeatable(parser, "--backend,--attention-backend", arguments.names,
                 "Names, NAME=./libmine.so or NAME=./mine.py:function")
      ->type_name("A,B");
  add_repeatable(parser, "--option", arguments.options, "An option of a backend; A,B,C sweeps it")
      ->type_name("BACKEND.KEY=VALUE");
  add_python_flag(parser, arguments);
}

void add_python_flag(CLI::App& parser, BackendArguments& arguments) {
  parser
      .add_option("--python", arguments.python,
                  "The interpreter of Python backends, models and mask_mods")
      ->envname("SDPA_PYTHON");
}

void add_code_flags(CLI::App& parser, Arguments& arguments) {
  parser.add_flag_callback(
      "--allow-code", [&arguments] { arguments.code = Code::allowed; },
      "Let a config name libraries, scripts and mask_mods, and a model run its own code");
  parser.add_flag("--no-remote-code", arguments.no_remote_code,
                  "Keep a model's own code out of --allow-code");
}

}  // namespace sdpa
