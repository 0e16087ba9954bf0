// What `run`, `support` and `check` have in common: from flags to written reports.
#pragma once

#include "bench/cli/flags.h"
#include "bench/cli/output_folder.h"

namespace sdpa {

struct RunFlags {
  Request request;
  BackendFlags backends;
  FolderFlags folder;
  ReportFlags reports;
  std::string shard;
  std::optional<double> threshold;
  std::string against;
  bool allow_code = false;
  bool save_tensors = false;
  bool fail_fast = false;
  bool timed = true;
  bool counters = false;
  bool trace = false;
  bool profile = false;
};

// `table` makes what goes to stdout.
ExitStatus execute_run(RunFlags flags, std::string (*table)(const Run&));

// On stderr: why it fails, apart from its results.
void say_shortfalls(const Run& run);

}  // namespace sdpa
