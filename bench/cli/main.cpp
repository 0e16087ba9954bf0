// Chooses the command, and turns what it throws into a message and an exit status.
#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <csignal>
#include <cstring>

#include "bench/base/errors.h"
#include "bench/base/values.h"
#include "bench/cli/commands.h"
#include "bench/cli/console.h"
#include "bench/config/foreign_names.h"
#include "bench/run/coordinator/version.h"

namespace sdpa {
namespace {

constexpr const char* kExamples = R"(Examples ("run" may be left out):
  sdpa-bench llm
  sdpa-bench --shape 1,32,4096,128 --dtype bf16 --causal
  sdpa-bench --model llama-3.1-8b --seq 8k --backend flash,mine=./mine.py:attention
  sdpa-bench run --help)";

[[noreturn]] void refuse_extra(const CLI::App& parser) {
  const std::string word = parser.remaining().front();
  if (!word.starts_with("-")) throw InputError(fmt::format("unexpected argument '{}'", word));
  std::vector<std::string> flags;
  for (const CLI::Option* option : parser.get_options()) {
    for (const std::string& name : option->get_lnames()) flags.push_back("--" + name);
  }
  const std::string flag = word.substr(0, word.find('='));
  throw InputError(
      fmt::format("unknown flag {}{}", flag,
                  key_suggestion(flag, std::vector<std::string_view>(flags.begin(), flags.end()))));
}

// An unset variable in a script must not switch a gate off.
void refuse_empty_values(const CLI::App& parser) {
  for (const CLI::Option* option : parser.get_options()) {
    const std::string name = option->get_name();
    if (name == "--label" || name == "--filter" || option->get_expected_min() == 0) continue;
    if (std::ranges::count(option->results(), "") > 0) {
      throw InputError(fmt::format("{}: the argument is empty", name));
    }
  }
}

ExitStatus dispatch(std::vector<std::string> words) {
  CLI::App app("Verifies, counts and times attention backends.", "sdpa-bench");
  app.set_version_flag("--version",
                       fmt::format("sdpa-bench {} ({})", program_version(), program_commit()));
  app.require_subcommand(1)->allow_extras();
  const std::vector<Command> commands{add_run(app),     add_support(app),  add_check(app),
                                      add_flops(app),   add_describe(app), add_backends(app),
                                      add_report(app),  add_verdict(app),  add_compare(app),
                                      add_history(app), add_schema(app)};
  app.footer(kExamples);
  if (words.empty()) {
    say(app.help());
    return kBadInput;
  }
  if (words[0] == "help") words = {words.size() > 1 ? words[1] : "--help", "--help"};
  const bool named = std::ranges::any_of(
      commands, [&](const Command& command) { return command.parser->get_name() == words[0]; });
  if (!named && words[0] != "-h" && words[0] != "--help" && words[0] != "--version")
    words.insert(words.begin(), "run");
  try {
    std::ranges::reverse(words);  // as CLI11 wants them
    app.parse(words);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return kFine;
  } catch (const CLI::ParseError& error) {
    throw InputError(error.what());
  }
  const auto chosen = std::ranges::find_if(
      commands, [](const Command& command) { return command.parser->parsed(); });
  if (!chosen->parser->remaining().empty()) refuse_extra(*chosen->parser);
  if (!app.remaining().empty()) refuse_extra(app);
  refuse_empty_values(*chosen->parser);
  return chosen->execute();
}

}  // namespace
}  // namespace sdpa

int main(int count, char** arguments) {
  // A closed stream would give its number to the next file that is opened.
  for (int stream = 0; stream <= STDERR_FILENO; ++stream) {
    if (fcntl(stream, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0) return sdpa::kFailed;
  }
  // These become errors of the write that caused them, which name the file.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    const int status = sdpa::dispatch({arguments + 1, arguments + count});
    if (std::fflush(stdout) == 0) return status;
    throw std::runtime_error(std::string("cannot write to stdout: ") + std::strerror(errno));
  } catch (const std::exception& error) {
    sdpa::say(std::string("sdpa-bench: ") + error.what());
    return dynamic_cast<const sdpa::InputError*>(&error) ? sdpa::kBadInput : sdpa::kFailed;
  }
}
