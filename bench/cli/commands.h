// Each command adds itself to the program's parser, and returns what to do when it is chosen.
#pragma once

#include <functional>

// NOLINTNEXTLINE(readability-identifier-naming): CLI11's own name
namespace CLI {
class App;
class Option;
}  // namespace CLI

namespace sdpa {

enum ExitStatus : unsigned char { kFine = 0, kFailed = 1, kBadInput = 2, kInconclusive = 3 };

struct Command {
  CLI::App* parser;
  std::function<ExitStatus()> execute;  // InputError gives kBadInput, any other kFailed
};

Command add_run(CLI::App& app);
Command add_support(CLI::App& app);
Command add_check(CLI::App& app);
Command add_flops(CLI::App& app);
Command add_describe(CLI::App& app);
Command add_backends(CLI::App& app);
Command add_report(CLI::App& app);
Command add_verdict(CLI::App& app);
Command add_compare(CLI::App& app);
Command add_history(CLI::App& app);
Command add_schema(CLI::App& app);

}  // namespace sdpa
