// The flags that several commands share.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "bench/cli/commands.h"
#include "bench/cli/console.h"
#include "bench/config/arguments.h"
#include "bench/gate/outcome.h"

namespace sdpa {

// Configs, every axis, --set and --filter.
void add_case_flags(CLI::App& parser, Arguments& arguments);

// A flag that stands for `--set key=VALUE`.
void add_setting_flag(CLI::App& parser, Arguments& arguments, const std::string& flag,
                      const std::string& key, const std::string& help);

// Written as a percentage, and kept as a share.
CLI::Option* add_threshold_flag(CLI::App& parser, std::optional<double>& threshold,
                                const std::string& help);

// What every command that writes reports takes.
struct ReportFlags {
  bool allow_inconclusive = false;
  bool with_names = false;
  bool tables = false;
  bool json = false;

  ExitStatus status_of(Outcome outcome) const;
  // As it may be shared.
  Run shown(Run run) const;
};

void add_tables_flag(CLI::App& parser, ReportFlags& flags);
void add_json_flag(CLI::App& parser, ReportFlags& flags);
void add_names_flag(CLI::App& parser, ReportFlags& flags);
void add_inconclusive_flag(CLI::App& parser, ReportFlags& flags);

void add_project_flags(CLI::App& parser, ProjectArguments& arguments);

void add_backend_flags(CLI::App& parser, BackendArguments& arguments);
void add_python_flag(CLI::App& parser, BackendArguments& arguments);
void add_code_flags(CLI::App& parser, Arguments& arguments);

}  // namespace sdpa
