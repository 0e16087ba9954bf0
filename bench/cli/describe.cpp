// `sdpa-bench describe`: what is read of models, or which are known.
#include <CLI/CLI.hpp>
#include <memory>
#include <nlohmann/json.hpp>

#include "bench/cli/flags.h"
#include "bench/config/configs.h"
#include "bench/config/models/native.h"
#include "bench/report/models.h"
#include "bench/results/format.h"

namespace sdpa {
namespace {

struct DescribeOptions {
  Words names;
  Arguments arguments;
  bool json = false;
};

std::string known_models(bool json) {
  if (json) return to_text({{"presets", preset_names()}, {"types", native_types()}}, 1) + "\n";
  return "Presets\n" + terminal_paragraph(join(preset_names(), ", "), 2) +
         "\nModel types that are read without Python\n" +
         terminal_paragraph(join(native_types(), ", "), 2);
}

std::string described_models(const DescribeOptions& options) {
  ModelFinder finder(model_access_of(options.arguments));
  std::vector<std::shared_ptr<const Model>> found;
  found.reserve(options.names.size());
  for (const std::string& name : options.names) found.push_back(finder.find(name, ""));
  finder.make_names_distinct();
  std::vector<Model> models;
  models.reserve(found.size());
  for (const auto& model : found) models.push_back(*model);
  return options.json ? to_text(models, 1) + "\n" : models_text(models);
}

}  // namespace

Command add_describe(CLI::App& app) {
  const auto options = std::make_shared<DescribeOptions>();
  CLI::App* parser = app.add_subcommand("describe", "Show the attention layers of models");
  parser->add_option("models", options->names,
                     "Presets, config.json files or ORG/NAME; without any, list the known ones");
  add_python_flag(*parser, options->arguments.backends);
  add_code_flags(*parser, options->arguments);
  parser->add_flag("--json", options->json, "Print [{name, type, source, layers, left_out}]");
  return {
      parser, [options] {
        print(options->names.empty() ? known_models(options->json) : described_models(*options));
        return kFine;
      }};
}

}  // namespace sdpa
