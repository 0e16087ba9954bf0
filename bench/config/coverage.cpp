#include "bench/config/coverage.h"

#include <fmt/format.h>

#include <algorithm>

#include "bench/config/crossing.h"
#include "bench/problem/axes.h"

namespace sdpa {
namespace {

constexpr std::size_t kEveryTrait = SIZE_MAX;
constexpr std::size_t kFewestCases = 20;

using Values =
    std::vector<std::pair<std::string_view, std::string_view>>;  // by their traits' names

// Beside the plain one, the forms of case to which some kernels are confined.
const std::vector<Values>& special_forms() {
  static const std::vector<Values> forms{
      {{"causal", "top_left"}},
      {{"layout", "bshd"}},
      {{"seq_q/seq_kv", "1/1024"}, {"heads/kv_heads", "8/2"}},
      {{"seq_q/seq_kv", "1/1024"}, {"page_size", "16"}},
      {{"seq_q/seq_kv", "1/1024"}, {"page_size", "256"}, {"heads/kv_heads", "8/2"}},
      {{"seq_q/seq_kv", "1/1024"}, {"page_size", "64"}, {"heads/kv_heads", "16/1"}},
      {{"lengths", "ragged"}, {"causal", "top_left"}}};
  return forms;
}

Levels levels_with(const Values& values) {
  Levels levels(traits().size());
  for (const auto& [name, value] : values) {
    const std::vector<std::string>& known = traits()[trait_named(name)].values;
    levels[trait_named(name)] = std::ranges::find(known, value) - known.begin();
  }
  return levels;
}

std::size_t dims_trait() { return trait_named("head_dim/head_dim_v"); }

// The first `dims` of them.
std::vector<Case> in_every_dtype_and_dim(Levels levels, std::size_t dims) {
  std::vector<Case> cases;
  const std::size_t dtype = trait_named("dtype");
  for (levels[dims_trait()] = 0; levels[dims_trait()] < dims; ++levels[dims_trait()]) {
    for (levels[dtype] = 0; levels[dtype] < traits()[dtype].usual; ++levels[dtype]) {
      if (const auto c = case_of(levels)) cases.push_back(*c);
    }
  }
  return cases;
}

// For a kernel that takes only a quantised cache.
std::vector<Case> in_every_format() {
  std::vector<Case> cases;
  std::vector<Values> forms = special_forms();
  forms.emplace_back();
  const std::size_t format = trait_named("quantisation");
  for (const Values& form : forms) {
    Levels levels = levels_with(form);
    for (levels[format] = 1; levels[format] < traits()[format].values.size(); ++levels[format])
      std::ranges::move(in_every_dtype_and_dim(levels, 2), std::back_inserter(cases));
  }
  return cases;
}

// What a backend's results show of it.
struct Profile {
  Profile(const Run& run, const std::string& backend);

  bool takes(std::size_t trait, std::size_t level) const {
    return std::ranges::binary_search(taken[trait], level);
  }
  Pairs unmet() const;

  Choices taken = Choices(traits().size());
  Choices tried = Choices(traits().size());
  std::optional<Levels> base;  // of the plainest case that it ran
  Pairs met;
  std::size_t cases = 0;  // that it ran
  std::vector<Case> refused;
};

void add_levels(const Levels& levels, Choices& choices) {
  for (std::size_t trait = 0; trait < levels.size(); ++trait) {
    std::vector<std::size_t>& known = choices[trait];
    const auto place = std::ranges::lower_bound(known, levels[trait]);
    if (levels[trait] != kUnlisted && (place == known.end() || *place != levels[trait]))
      known.insert(place, levels[trait]);
  }
}

Profile::Profile(const Run& run, const std::string& backend) {
  const auto plainness = [](const Levels& levels) { return std::ranges::count(levels, 0U); };
  for (const Result& result : run.results) {
    if (result.backend != backend) continue;
    Case c = result.problem;
    add_levels(levels_of(c), tried);
    if (result.status != Status::ok && !is_fault(result.status)) {
      refused.push_back(c);
      continue;
    }
    if (reads_padding(result)) c.unused_slots = UnusedSlots::finite;
    const Levels levels = levels_of(c);
    add_levels(levels, taken);
    met.merge(pairs_in(c));
    ++cases;
    const bool is_listed = std::ranges::count(levels, kUnlisted) == 0 && case_of(levels);
    if (is_listed && (!base || plainness(levels) > plainness(*base))) base = levels;
  }
}

// Spare values count only where few of the usual ones are taken.
bool needs_spares(const Profile& profile, std::size_t trait) {
  const auto is_usual = [&](std::size_t level) { return level < traits()[trait].usual; };
  return std::ranges::count_if(profile.taken[trait], is_usual) < 3;
}

Choices choices_of(const Profile& profile) {
  Choices choices = profile.taken;
  for (std::size_t trait = 0; trait < choices.size(); ++trait) {
    const auto is_spare = [&](std::size_t level) { return level >= traits()[trait].usual; };
    if (!needs_spares(profile, trait)) std::erase_if(choices[trait], is_spare);
  }
  return choices;
}

Pairs Profile::unmet() const {
  Pairs pairs = possible_pairs(base.value(), choices_of(*this));
  std::erase_if(pairs, [&](const Pair& pair) { return met.contains(pair); });
  return pairs;
}

std::vector<Case> untaken_values(const Profile& profile, bool spares) {
  std::vector<Case> cases;
  for (std::size_t trait = 0; trait < traits().size(); ++trait) {
    if (spares && !needs_spares(profile, trait)) continue;
    for (std::size_t level = 0;
         level < (spares ? traits()[trait].values.size() : traits()[trait].usual); ++level) {
      if (profile.takes(trait, level)) continue;
      if (auto c = with_value(profile.base.value(), profile.taken, trait, level))
        cases.push_back(*c);
    }
  }
  return cases;
}

// Those of the hand-written cases that were refused for no other value than their dtype or dims.
std::vector<Case> in_dims_that_it_takes(const Profile& profile) {
  std::vector<Case> cases;
  for (Case c : profile.refused) {
    const Levels levels = levels_of(c);
    bool can_help = std::ranges::count(levels, kUnlisted) > 0;
    for (std::size_t trait = 0; trait < levels.size() && can_help; ++trait) {
      if (profile.takes(trait, levels[trait])) continue;
      if (trait == dims_trait() || trait == trait_named("dtype")) {
        traits()[trait].set(c, traits()[trait].values[profile.base.value()[trait]]);
      } else {
        can_help = levels[trait] == kUnlisted;
      }
    }
    if (can_help) cases.push_back(std::move(c));
  }
  return cases;
}

using Step = std::function<MadeSweep(const Profile&)>;

std::vector<Step> declare_steps() {
  std::vector<Step> steps;
  const auto search = [&](const Values& form, std::size_t dims) {
    steps.emplace_back([=](const Profile& profile) {
      return profile.base ? MadeSweep()
                          : MadeSweep{"search", in_every_dtype_and_dim(levels_with(form), dims)};
    });
  };
  const Trait& dims = traits()[dims_trait()];
  for (const Values& form : special_forms()) search(form, dims.usual + 1);
  search({}, dims.values.size());
  steps.emplace_back([](const Profile& profile) {
    return profile.base ? MadeSweep() : MadeSweep{"search", in_every_format()};
  });
  const auto follow = [&](const char* name, auto make) {
    steps.emplace_back([=](const Profile& profile) {
      return profile.base ? MadeSweep{name, make(profile)} : MadeSweep();
    });
  };
  // Twice, since a window is found only once causality has been.
  for (const bool spares : {false, true, false}) {
    follow("alone", [=](const Profile& profile) { return untaken_values(profile, spares); });
  }
  follow("in-its-dims", in_dims_that_it_takes);
  // A case that is refused for one combination takes no other pair with it in the end.
  for (const std::size_t extras : {kEveryTrait, std::size_t{3}, std::size_t{0}}) {
    follow("crossed", [=](const Profile& profile) {
      return cross(profile.base.value(), choices_of(profile), profile.unmet(), extras);
    });
  }
  return steps;
}

const std::vector<Step>& steps() {
  static const std::vector<Step> all = declare_steps();
  return all;
}

std::string why_thin(const Profile& profile, const Coverage& coverage) {
  if (profile.refused.empty()) return "";
  if (profile.cases < kFewestCases)
    return fmt::format("it ran only {} of {} cases", profile.cases,
                       profile.cases + profile.refused.size());
  if (!profile.base) return "it takes none of the plain cases on which the others are built";
  const std::size_t sizes = trait_named("seq_q/seq_kv");
  if (profile.taken[sizes].size() < 2 && profile.tried[sizes].size() > 1)
    return "it takes only one length";
  if (2 * coverage.pairs_met < coverage.pairs)
    return "it refuses most combinations of the values that it takes";
  return "";
}

}  // namespace

std::vector<MadeSweep> first_sweeps() {
  const Levels plain = levels_with({});
  const Choices choices = usual_choices();
  std::vector<Case> crossed = cross(plain, choices, possible_pairs(plain, choices), kEveryTrait);
  // These have the most features each, so that --fail-fast ends soonest with the small ones first.
  std::ranges::stable_sort(crossed, {}, [](const Case& c) {
    return c.batch * c.heads * (c.seq_q + 16) * c.seq_kv * c.head_dim;
  });
  std::vector<Case> alone;
  for (std::size_t trait = 0; trait < choices.size(); ++trait) {
    for (const std::size_t level : choices[trait])
      alone.push_back(with_value(plain, choices, trait, level).value());
  }
  return {{"crossed", crossed},
          {"alone", alone},
          {"dims", in_every_dtype_and_dim(plain, traits()[dims_trait()].usual)}};
}

int follow_up_steps() { return static_cast<int>(steps().size()); }

MadeSweep follow_up(int step, const Run& run, const std::string& backend) {
  const Profile profile(run, backend);
  return profile.refused.empty() ? MadeSweep() : steps().at(step)(profile);
}

Coverage coverage_of(const Run& run, const std::string& backend) {
  const Profile profile(run, backend);
  const Choices covered = choices_of(profile);
  Coverage coverage{backend};
  for (std::size_t trait = 0; trait < traits().size(); ++trait) {
    const Trait& of = traits()[trait];
    for (const std::size_t level : covered[trait])
      coverage.covered[std::string(of.name)].push_back(of.values[level]);
    for (const std::size_t level : profile.tried[trait]) {
      if (level < of.usual && !profile.takes(trait, level))
        coverage.not_covered[std::string(of.name)].push_back(of.values[level]);
    }
  }
  if (profile.base) {
    const Pairs pairs = possible_pairs(*profile.base, covered);
    coverage.pairs = std::ssize(pairs);
    coverage.pairs_met =
        std::ranges::count_if(pairs, [&](const Pair& pair) { return profile.met.contains(pair); });
  }
  coverage.thin = why_thin(profile, coverage);
  return coverage;
}

}  // namespace sdpa
