#include "bench/config/configs.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>
#include <unordered_map>
#include <unordered_set>

#include "bench/base/files.h"
#include "bench/base/values.h"
#include "bench/config/mask_mods.h"
#include "bench/config/measure_keys.h"
#include "bench/config/python.h"
#include "bench/config/steps.h"
#include "bench/config/sweep.h"
#include "bench/problem/axes.h"
#include "bench/problem/band.h"
#include "bench/problem/flops.h"
#include "bench/results/statistics.h"

namespace sdpa {
namespace embedded {
std::string_view hard_cases();
}

namespace {

namespace fs = std::filesystem;

struct Config {
  Node root;
  fs::path file;
};

// What flags and --set say, as the sections of a config.
struct Overrides {
  Node top = parse_flag_value("{}", "", "--set");
  Node axes = parse_flag_value("{}", "", "the flags");
  Node measure = top;
};

bool remove_prefix(std::string& key, std::string_view prefix) {
  if (!key.starts_with(prefix)) return false;
  key.erase(0, prefix.size());
  return true;
}

Overrides read_overrides(const Arguments& arguments) {
  Overrides overrides;
  const auto has = [](const auto& keys, const std::string& key) {
    return std::ranges::count(keys, key) > 0;
  };
  for (auto [key, value, flag] : arguments.settings) {
    const auto put = [&](Node& map, const Node& entry) {
      std::erase_if(map.items, [&](const Node& earlier) { return earlier.key == entry.key; });
      map.items.push_back(entry);
    };
    std::ranges::replace(key, '-', '_');
    if (remove_prefix(key, "measure.") || has(measure_key_names(), key)) {
      put(overrides.measure, parse_flag_value(value, key, flag));
    } else if (key == "name" || key == "label" || key == "baseline") {
      put(overrides.top, {.text = value, .key = key, .source = overrides.top.source});
    } else {
      remove_prefix(key, "defaults.");
      put(overrides.axes, parse_axis_flag(key, value, flag));
    }
  }
  return overrides;
}

fs::path find_config(const std::string& written) {
  std::error_code ignored;
  if (fs::is_regular_file(written, ignored) || written.find('/') != std::string::npos)
    return written;
  const fs::path folder = (library_folder() / "../../share/sdpa-bench/configs").lexically_normal();
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator(folder, ignored)) {
    if (entry.path().extension() != ".yaml") continue;
    if (entry.path().stem() == written || entry.path().filename() == written) return entry.path();
    names.push_back(entry.path().stem());
  }
  if (names.empty() || fs::path(written).has_extension()) return written;
  std::ranges::sort(names);
  throw InputError(
      fmt::format("'{}' is not a file, a command or a shipped config{}", written,
                  suggestion(written, std::vector<std::string_view>(names.begin(), names.end()))));
}

std::string config_name(const Config& config) {
  const Node* name = config.root.find("name");
  return name ? name->scalar() : config.file.stem().string();
}

// Times taken under different conditions cannot share a run.
void require_like_conditions(const std::vector<Config>& configs, const Node& overridden) {
  for (const char* key :
       {"timer", "cache", "load", "launch", "caller", "traffic", "kv_cache", "threads", "seed"}) {
    const auto value_in = [&](const Config& config) -> std::string {
      const Node* section = config.root.find("measure");
      return section && section->find(key) ? folded(section->find(key)->text) : "the default";
    };
    for (const Config& config : configs) {
      if (overridden.find(key) || value_in(config) == value_in(configs[0])) continue;
      throw InputError(fmt::format(
          "measure.{} is {} in {} and {} in {}; run them apart, or choose with --set", key,
          value_in(configs[0]), configs[0].file.string(), value_in(config), config.file.string()));
    }
  }
}

void add_backends(const Config& config, Code code, Plan& plan) {
  const Node* list = config.root.find("backends");
  if (!list) return;
  for (const NamedBackend& named : read_backends(*list, config.file.parent_path(), code)) {
    const BackendInfo& backend = named.info;
    const auto same = std::ranges::find_if(plan.configured, [&](const NamedBackend& other) {
      return other.info.name == backend.name;
    });
    if (same == plan.configured.end()) {
      plan.configured.push_back(named);
    } else if (same->info.use != backend.use || same->info.options != backend.options ||
               same->lists != named.lists || same->info.python != backend.python) {
      list->fail(fmt::format("another config gives '{}' another meaning", backend.name));
    }
  }
}

void read_sections(const Node& root, Plan& plan) {
  if (const Node* device = root.find("device")) plan.device = device->scalar();
  if (const Node* label = root.find("label")) plan.header.label = label->scalar();
  if (const Node* baseline = root.find("baseline")) plan.header.baseline = baseline->scalar();
  if (const Node* measure = root.find("measure")) read_measure(*measure, plan.header.measure);
}

void make_quick(Measure& measure) {
  measure.min_rounds = kFewestRounds;
  measure.max_rounds = 2 * kFewestRounds;
  measure.precision = std::max(measure.precision, 0.05);
  measure.sessions = 1;
}

struct NamedSweep {
  std::string name;
  std::string config;
  const Node* node;
  SweepSpec sweep;
};

void add_sweeps(const Config& config, const Arguments& arguments, bool alone, const Settings& flags,
                ModelFinder& models, std::vector<NamedSweep>& sweeps, double& cases) {
  KeyReader reader(config.file.parent_path(), models);
  if (arguments.code == Code::allowed) reader.allow_code();
  const Node* shared = config.root.find("defaults");
  const Settings defaults = shared ? read_settings(*shared, reader) : Settings();
  const Node* list = config.root.find("sweeps");
  if (!list) config.root.fail("the key sweeps is missing");
  const std::size_t first = sweeps.size();
  const std::string own = config_name(config);
  std::unordered_set<std::string> names;
  for (const NamedSweep& earlier : sweeps) names.insert(earlier.name);
  for (const Node& node : list->one_or_more()) {
    const Node* written = node.find("name");
    std::string name = written ? written->scalar() : own;
    if (!written && list->one_or_more().size() > 1)
      name += fmt::format("-{}", sweeps.size() - first + 1);
    if (written && !alone) name = fmt::format("{}/{}", own, name);
    if (!names.insert(name).second) {
      (written ? *written : node).fail(fmt::format("two sweeps are named '{}'", name));
    }
    sweeps.push_back({name, own, &node, SweepSpec(node, reader, defaults, flags, cases)});
  }
}

void add_expectations(const Node& root, std::span<const NamedSweep> sweeps, Plan& plan) {
  const Node* list = root.find("expect");
  if (!list) return;
  std::vector<std::string> names;
  for (const NamedSweep& sweep : sweeps) names.push_back(sweep.name);
  std::ranges::move(read_expectations(*list, names), std::back_inserter(plan.expectations));
}

// Collects cases. One that several sweeps list is kept once.
class CaseList {
 public:
  CaseList(std::vector<PlannedCase>& cases, IdFilter filter)
      : cases_(cases), filter_(std::move(filter)) {
    for (std::size_t i = 0; i < cases.size(); ++i) seen_[cases[i].id] = {i};
  }

  void add(Case c, const std::string& sweep, const SweepSpec::Origin& origin) {
    rough_work(c);  // refuses counts that overflow
    ++offered_;
    std::string id = id_of(c);
    if (filter_ && !filter_(id)) return;
    const auto [found, is_new] = seen_.try_emplace(id, Seen{cases_.size()});
    if (is_new) cases_.push_back({std::move(id), std::move(c)});
    Seen& seen = found->second;
    auto& sweeps = cases_[seen.index].sweeps;
    if (std::ranges::count(sweeps, sweep, &Membership::sweep) == 0) {
      sweeps.push_back({sweep, origin.calls, origin.shapes});
    } else if (origin.calls && (origin.entry != seen.origin.entry ||
                                origin.combination == seen.origin.combination)) {
      // Two entries, or two kinds of layer, that came to the same case.
      sweeps.back().calls = sweeps.back().calls.value_or(0) + *origin.calls;
      if (origin.shapes) sweeps.back().shapes = sweeps.back().shapes.value_or(0) + *origin.shapes;
    }
    seen.origin = origin;
  }

  std::size_t offered() const { return offered_; }

 private:
  struct Seen {
    std::size_t index = 0;
    SweepSpec::Origin origin;
  };

  std::vector<PlannedCase>& cases_;
  IdFilter filter_;
  std::unordered_map<std::string, Seen> seen_;
  std::size_t offered_ = 0;
};

void add_made_sweep(const MadeSweep& sweep, const Settings& flags, MaskMods& mask_mods,
                    CaseList& list) {
  std::vector<Case> cases;
  for (const Case& made : sweep.cases) {
    for (Case& c : overridden(made, flags)) mask_mods.expect(cases.emplace_back(std::move(c)));
  }
  for (Case& c : cases) {
    mask_mods.attach(c);
    list.add(std::move(c), sweep.name, {});
  }
}

void warn_of_idle_keys(const std::vector<NamedSweep>& sweeps, std::string_view start,
                       const char* warning, Plan& plan) {
  const auto sets_them = [&](const NamedSweep& named) { return named.sweep.sets_key(start); };
  if (std::ranges::any_of(sweeps, sets_them)) plan.warnings.emplace_back(warning);
}

void expand(const std::vector<NamedSweep>& sweeps, const Arguments& arguments,
            const Settings& flags, Plan& plan) {
  const std::string& pattern = arguments.filter;
  const Node filter{.text = pattern, .source = std::make_shared<std::string>("--filter")};
  CaseList list(plan.cases, pattern.empty() ? IdFilter() : filter.read(compile_filter));
  plan.mask_mods = std::make_shared<MaskMods>(interpreter_of(arguments.backends.python));
  MaskMods& mask_mods = *plan.mask_mods;
  // A flag may hold an axis of `check` at a value that some of its cases cannot have.
  const bool lenient = arguments.hard_cases && !flags.empty();
  for (const NamedSweep& named : sweeps) {
    if (named.sweep.sets_key("mask"))
      named.sweep.expand([&](const Case& c, const SweepSpec::Origin&) { mask_mods.expect(c); },
                         lenient);
  }
  mask_mods.evaluate_expected();
  if (arguments.hard_cases) {
    for (const MadeSweep& sweep : first_sweeps()) add_made_sweep(sweep, flags, mask_mods, list);
  }
  StepList steps;
  std::unordered_set<const Model*> models;
  bool has_mask = false;
  bool has_topk = false;
  bool has_scales = false;
  for (const NamedSweep& named : sweeps) {
    const auto add = [&](Case c, const SweepSpec::Origin& origin) {
      has_mask = has_mask || c.mask != MaskKind::none;
      has_topk = has_topk || c.topk > 0;
      has_scales = has_scales || is_quantised(c);
      mask_mods.attach(c);
      if (origin.model && models.insert(origin.model).second &&
          std::ranges::count(plan.header.models, *origin.model) == 0)
        plan.header.models.push_back(*origin.model);
      steps.add(c, named.config, named.name, origin);
      list.add(std::move(c), named.name, origin);
    };
    named.sweep.expand(add, lenient);
  }
  plan.header.steps = std::move(steps).finish();
  if (arguments.hard_cases && pattern.empty()) {
    plan.add_cases = [flags, kept = plan.mask_mods](const MadeSweep& sweep,
                                                    std::vector<PlannedCase>& cases) {
      CaseList more(cases, {});
      add_made_sweep(sweep, flags, *kept, more);
    };
  }
  if (list.offered() == 0) {
    sweeps.front().sweep.try_last_cases();  // names any contradiction
    sweeps.front().node->fail("every case is excluded");
  }
  if (!has_mask) {
    warn_of_idle_keys(sweeps, "mask_",
                      "no case has a mask, so the mask_ keys have no effect; set mask too", plan);
  }
  if (!has_topk) {
    warn_of_idle_keys(sweeps, "topk_block",
                      "no case has topk, so topk_block has no effect; set topk too", plan);
  }
  if (!has_scales && !arguments.hard_cases) {
    warn_of_idle_keys(sweeps, "kv_scale",
                      "no case is quantised, so kv_scale has no effect; set kv_dtype too", plan);
  }
  if (plan.cases.empty()) {
    filter.fail(fmt::format("'{}' matches none of the {} ids, which `sdpa-bench flops` lists",
                            pattern, list.offered()));
  }
}

void warn_of_top_left(Plan& plan) {
  const auto is_suspect = [](const PlannedCase& planned) {
    return planned.problem.causal == Causal::top_left &&
           planned.problem.seq_q < planned.problem.seq_kv;
  };
  const auto first = std::ranges::find_if(plan.cases, is_suspect);
  if (first == plan.cases.end()) return;
  plan.warnings.push_back(fmt::format(
      "causal is top_left with seq_q < seq_kv in {} of the cases, such as {}: no row sees past "
      "key {}. Decoding wants causal: bottom_right",
      std::ranges::count_if(plan.cases, is_suspect), first->id, first->problem.seq_q));
}

// Under dropout every row is judged in float64: some 0.2 ns for each pair and dim, or 0.7 with
// gradients.
void warn_of_long_checks(Plan& plan) {
  const auto core_minutes = [](const PlannedCase& planned) {
    const Case& c = planned.problem;
    if (c.dropout == 0) return 0.0;
    const double keys = most_keys(c);
    return (c.pass == Pass::forward ? 0.2e-9 : 0.7e-9) / 60 * c.batch * c.heads * c.seq_q * keys *
           (c.head_dim + c.head_dim_v);
  };
  const auto longest = std::ranges::max_element(plan.cases, {}, core_minutes);
  if (core_minutes(*longest) < 10) return;
  plan.warnings.push_back(
      fmt::format("verifying {} takes the host some {:.0f} core-minutes for each backend",
                  longest->id, core_minutes(*longest)));
}

Plan plan_of(std::vector<Config> configs, const Arguments& arguments) {
  const Overrides overrides = read_overrides(arguments);
  ModelFinder models(model_access_of(arguments));
  KeyReader flag_reader("", models);
  flag_reader.allow_code();
  const Settings flags = read_settings(overrides.axes, flag_reader);
  if (configs.empty()) {
    if (flags.empty()) throw InputError("give a config, or a case such as --shape 1,8,512,64");
    configs.push_back({parse_flag_value("{sweeps: [{}]}", "", "the flags"), "flags"});
  }
  Plan plan;
  std::vector<NamedSweep> sweeps;
  double cases = 0;
  for (const Config& config : configs) {
    for (const Node& entry : config.root.entries()) {
      if (std::ranges::count(case_keys(), entry.key) > 0)
        entry.fail("belongs in a sweep or in defaults");
    }
    config.root.entries(kConfigKeys);
    plan.header.name += (plan.header.name.empty() ? "" : "+") + config_name(config);
    add_backends(config, code_for(arguments.project, arguments.code), plan);
    read_sections(config.root, plan);
    const std::size_t first = sweeps.size();
    add_sweeps(config, arguments, configs.size() == 1, flags, models, sweeps, cases);
    add_expectations(config.root, std::span(sweeps).subspan(first), plan);
  }
  models.make_names_distinct();
  require_like_conditions(configs, overrides.measure);
  read_sections(overrides.top, plan);
  if (const Node* name = overrides.top.find("name")) plan.header.name = name->text;
  if (arguments.mode.quick) make_quick(plan.header.measure);
  read_measure(overrides.measure, plan.header.measure);
  plan.header.measure.counters =
      plan.header.measure.counters || !plan.header.measure.metrics.empty();
  constexpr double kQuicklyExpanded = 10'000;
  if (cases > kQuicklyExpanded) {
    for (const NamedSweep& named : sweeps) named.sweep.try_last_cases();
  }
  expand(sweeps, arguments, flags, plan);
  if (!arguments.hard_cases) warn_of_top_left(plan);
  warn_of_long_checks(plan);
  return plan;
}

}  // namespace

ModelAccess model_access_of(const Arguments& arguments) {
  return {interpreter_of(arguments.backends.python),
          arguments.code == Code::allowed && !arguments.no_remote_code};
}

Plan read_config_text(std::string_view yaml, const std::string& name, const Arguments& arguments) {
  return plan_of({{parse_yaml(yaml, name), name}}, arguments);
}

Plan read_configs(const Arguments& arguments) {
  if (arguments.hard_cases) return read_config_text(embedded::hard_cases(), "check", arguments);
  std::vector<Config> configs;
  for (const std::string& written : arguments.configs) {
    if (written == "-") {
      configs.push_back({parse_yaml(read_file("/dev/stdin", kMaxConfigBytes), "stdin"), "config"});
      continue;
    }
    const fs::path file = find_config(written);
    configs.push_back({parse_yaml(read_file(file, kMaxConfigBytes), file), file});
  }
  return plan_of(std::move(configs), arguments);
}

}  // namespace sdpa
