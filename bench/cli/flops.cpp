// `sdpa-bench flops`: counts without a device, and loads no backend.
#include <CLI/CLI.hpp>
#include <memory>

#include "bench/cli/flags.h"
#include "bench/config/configs.h"
#include "bench/report/counts.h"
#include "bench/report/models.h"

namespace sdpa {
namespace {

struct FlopsOptions {
  Arguments arguments{.code = Code::ignored};
  bool json = false;
};

ExitStatus count_flops(const FlopsOptions& options) {
  const Plan plan = read_configs(options.arguments);
  for (const std::string& warning : plan.warnings) say("warning: " + warning);
  std::vector<Count> counts;
  for (const PlannedCase& planned : plan.cases) {
    const Work work = count_work(planned.problem, plan.header.measure.seed);
    for (const Membership& sweep : planned.sweeps)
      counts.push_back({planned.id, &sweep, &planned.problem, work});
  }
  const std::string models = models_text(plan.header.models);
  print(options.json ? counts_json(counts)
                     : models + (models.empty() ? "" : "\n") + counts_text(counts));
  return kFine;
}

}  // namespace

Command add_flops(CLI::App& app) {
  const auto options = std::make_shared<FlopsOptions>();
  CLI::App* parser = app.add_subcommand("flops", "Count FLOPs and bytes, without a device");
  add_case_flags(*parser, options->arguments);
  add_python_flag(*parser, options->arguments.backends);
  add_code_flags(*parser, options->arguments);
  parser->add_flag("--json", options->json, "Print [{id, sweep, case, flops, bytes}]");
  return {parser, [options] { return count_flops(*options); }};
}

}  // namespace sdpa
