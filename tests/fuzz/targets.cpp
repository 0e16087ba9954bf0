// libFuzzer's entry for each of our parsers; SDPA_FUZZ names one. Whatever the bytes, a parser
// returns or throws the exception that its header promises.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <map>
#include <nlohmann/json.hpp>

#include "bench/base/errors.h"
#include "bench/config/configs.h"
#include "bench/config/draft.h"
#include "bench/gate/comparison.h"
#include "bench/problem/flops.h"
#include "bench/report/reports.h"
#include "bench/results/format.h"
#include "bench/run/coordinator/journal.h"
#include "bench/run/protocol.h"
#include "bench/tensor/safetensors.h"

namespace sdpa {
namespace {

std::string as_file(const std::string& bytes) {
  static const int file = memfd_create("input", 0);
  if (ftruncate(file, 0) != 0 || pwrite(file, bytes.data(), bytes.size(), 0) < 0) std::abort();
  return "/proc/self/fd/" + std::to_string(file);
}

void count_first(const Plan& plan) {
  const Case& c = plan.cases.front().problem;
  if (1.0 * c.batch * c.heads * c.seq_q * c.seq_kv < 1e5) count_work(c, 0);
}

// No input may start Python, or reach the Hub through it.
const BackendArguments kNoPython{.python = "/dev/null"};

void config(const std::string& bytes) {
  count_first(read_config_text(bytes, "fuzz", {.code = Code::ignored, .backends = kNoPython}));
}

void model(const std::string& bytes) {
  count_first(
      read_configs({.settings = {{"model", as_file(bytes), "--model"}, {"seq", "8", "--seq"}},
                    .backends = kNoPython}));
}

void safetensors(const std::string& bytes) {
  const std::string path = as_file(bytes);
  count_first(read_configs({.settings = {{"inputs", path, "--inputs"}}}));
  const Safetensors file(path);
  for (const auto& [name, stored] : file.tensors()) file.read(name);
}

void results(const std::string& bytes) {
  const Run run = read_run(as_file(bytes));
  const Run again = read_run(as_file(run_to_text(run)));
  for (const bool with_tables : {false, true})
    verdict_json(run, "folder", terminal_report(run, "folder", with_tables));
  terminal_support(run);
  terminal_check(run);
  compare_runs(run, again, 0.05);
}

void journal(const std::string& bytes) { parse_journal(bytes); }

void message(const std::string& bytes) {
  const auto attempt = [&](auto decode) {
    try {
      encode(decode(bytes));
    } catch (const std::runtime_error&) {
      return;
    }
  };
  attempt(decode_request);
  attempt(decode_reply);
}

}  // namespace
}  // namespace sdpa

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  using namespace sdpa;
  static const std::map<std::string, void (*)(const std::string&)> targets{
      {"config", config},   {"model", model},     {"safetensors", safetensors},
      {"results", results}, {"journal", journal}, {"message", message}};
  const char* name = std::getenv("SDPA_FUZZ");
  try {
    targets.at(name ? name : "config")({data, size});
  } catch (const InputError&) {
    return 0;
  }
  return 0;
}
