#include "bench/config/planner.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "bench/base/files.h"
#include "bench/base/values.h"
#include "bench/config/configs.h"
#include "bench/config/python.h"
#include "bench/config/shard.h"
#include "bench/config/twins.h"
#include "bench/results/conditions.h"
#include "bench/results/format.h"
#include "bench/results/pairing.h"

namespace sdpa {
namespace {

constexpr int kSessionsOfAGate = 4;
constexpr const char* kOptionalBackend = "torch.auto";

std::optional<Shard> read_shard(const std::string& text) {
  if (text.empty()) return std::nullopt;
  return parse_flag_value(text, "", "--shard").read([](const std::string& value) {
    const auto parts = split(value, "/");
    if (parts.size() != 2) throw InputError(fmt::format("'{}' is not I/N, such as 0/4", value));
    const auto count = static_cast<int>(parse_integer(parts[1], 1, 10000));
    return Shard{static_cast<int>(parse_integer(parts[0], 0, count - 1)), count};
  });
}

void require_known_accuracy(const BackendInfo& backend) {
  const auto option = backend.options.find(kAccuracyOption);
  if (option == backend.options.end()) return;
  try {
    parse_accuracy(option->second);
  } catch (const InputError& error) {
    throw InputError(
        fmt::format("backend {}: option {}: {}", backend.name, kAccuracyOption, error.what()));
  }
}

// A config's own baseline may be among the backends that --backend leaves out.
std::string baseline_of(Run& header, const Arguments& arguments) {
  const bool is_flag =
      std::ranges::count(arguments.settings, "baseline", &Arguments::Setting::key) > 0;
  const bool is_listed = std::ranges::count(header.backends, usual_backend_name(header.baseline),
                                            &BackendInfo::name) > 0;
  if (header.baseline.empty() || (!is_flag && !is_listed && !arguments.backends.names.empty()))
    return "";
  return find_backend(header.backends, header.baseline, "baseline").name;
}

bool is_of_family(const Variant& variant, const std::string& name) {
  return variant.family == name || variant.family == usual_backend_name(name);
}

// In `expect` a swept backend's name means all its variants, and as the baseline the first.
void add_variants(const std::vector<Variant>& variants, Plan& plan) {
  const std::vector<Expectation> written = plan.expectations;
  for (const Variant& variant : variants) {
    plan.header.backends.push_back(variant.info);
    if (variant.info.name == variant.family) continue;
    if (is_of_family(variant, plan.header.baseline)) plan.header.baseline = variant.info.name;
    for (const Expectation& expectation : written) {
      if (is_of_family(variant, expectation.backend))
        plan.expectations.emplace_back(expectation).backend = variant.info.name;
    }
  }
}

void choose_backends(const Arguments& arguments, Plan& plan) {
  const bool cuda = plan.device != "cpu";
  std::vector<NamedBackend> named = plan.configured;
  const Code code = code_for(arguments.project, Code::allowed);
  if (!arguments.backends.names.empty())
    named = read_backend_flags(arguments.backends.names, named, code);
  const bool by_default = named.empty();
  if (by_default) {
    for (const BackendInfo& backend : own_backends(cuda)) named.push_back({backend});
    named.push_back({{kOptionalBackend, kOptionalBackend}});
  }
  apply_option_flags(arguments.backends.options, named);
  add_variants(variants_of(named), plan);
  std::vector<BackendInfo>& backends = plan.header.backends;
  std::ranges::for_each(backends, require_known_accuracy);
  if (!arguments.project.folder.empty()) {
    place_in_copies(backends, arguments.project, arguments.against);
  } else if (!arguments.against.empty()) {
    add_twins(backends, arguments.against, cuda);
  }
  plan.header.baseline = baseline_of(plan.header, arguments);
  for (BackendInfo& backend : backends) {
    const bool is_named =
        !by_default || !backend.options.empty() || backend.name == plan.header.baseline;
    backend.required = is_named && !is_twin(plan.header, backend.name);
  }
  plan.last_backend_is_optional = by_default;
}

void require_pairs(const Run& run) {
  const auto has_partner = [&](const BackendInfo& backend) {
    return !partner_of(run, backend.name).empty();
  };
  if (std::ranges::any_of(run.backends, has_partner)) return;
  throw InputError(
      "--threshold needs backends to compare: give --baseline, or a backend named NAME@base");
}

// Of all that decides the results, and so equal in all shards.
std::string digest_of(const Plan& plan) {
  Json facts{
      {"measure", plan.header.measure}, {"timed", plan.mode.timed}, {"profile", plan.mode.profile}};
  for (const BackendInfo& backend : plan.header.backends)
    facts["backends"].push_back({backend.name, backend.use, backend.options});
  std::string text = to_text(facts);
  for (const PlannedCase& planned : plan.cases) {
    text += '\n' + planned.id;
    for (const auto& [sweep, calls, shapes] : planned.sweeps)
      text += fmt::format("\t{}\t{}\t{}", sweep, calls.value_or(0), shapes.value_or(0));
  }
  return digest(text).substr(0, 16);
}

}  // namespace

Plan make_plan(const Arguments& arguments,
               const std::function<std::string(const std::string&)>& choose_device) {
  Plan plan = read_configs(arguments);
  Run& header = plan.header;
  header.threshold = arguments.threshold;
  if (!header.threshold && !arguments.against.empty()) header.threshold = kUsualThreshold;
  if (!arguments.project.revision.empty())
    header.environment[kRevision] = arguments.project.revision;
  header.shard = read_shard(arguments.shard);
  plan.mode = arguments.mode;
  plan.device =
      choose_device(arguments.backends.device.empty() ? plan.device : arguments.backends.device);
  plan.python = interpreter_of(arguments.backends.python);
  choose_backends(arguments, plan);
  if (header.threshold) require_pairs(header);

  Measure& measure = header.measure;
  measure.counters = measure.counters || arguments.counters;
  if (header.threshold && measure.sessions == 1) measure.sessions = kSessionsOfAGate;
  if (!plan.mode.timed || plan.mode.profile) measure.sessions = 1;

  header.plan = digest_of(plan);
  if (header.shard) plan.cases = shard_of(std::move(plan.cases), *header.shard);
  if (header.shard && header.shard->count > 1) plan.add_cases = nullptr;
  return plan;
}

}  // namespace sdpa
