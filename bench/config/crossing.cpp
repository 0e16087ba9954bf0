#include "bench/config/crossing.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "bench/tensor/random.h"

namespace sdpa {
namespace {

std::vector<std::size_t> blunting_traits(const Case& c) {
  std::vector<std::size_t> found;
  for (std::size_t i = 0; i < traits().size(); ++i) {
    if (traits()[i].blunts && traits()[i].blunts(c)) found.push_back(i);
  }
  return found;
}

bool shows(const std::vector<std::size_t>& blunting, std::size_t first, std::size_t second) {
  return std::ranges::all_of(blunting, [&](std::size_t i) { return i == first || i == second; });
}

template <class Visit>
void for_each_pair(const Case& c, const Levels& levels, Visit visit) {
  const std::vector<std::size_t> blunting = blunting_traits(c);
  for (std::size_t a = 0; a < levels.size(); ++a) {
    for (std::size_t b = a + 1; b < levels.size(); ++b) {
      if (levels[a] != kUnlisted && levels[b] != kUnlisted && shows(blunting, a, b))
        visit(Pair{a, levels[a], b, levels[b]});
    }
  }
}

// Tries the values of what the two traits need, until the case can be had and shows them both.
std::optional<Levels> completed(Levels levels, const Choices& choices, std::size_t first,
                                std::size_t second) {
  const auto is_fit = [&](const Levels& tried) {
    const std::optional<Case> c = case_of(tried);
    return c && shows(blunting_traits(*c), first, second);
  };
  if (is_fit(levels)) return levels;
  std::vector<Levels> candidates{levels};
  for (const std::size_t trait : {first, second}) {
    if (traits()[trait].needs.empty() || levels[trait] == 0) continue;
    const std::size_t needed = trait_named(traits()[trait].needs);
    if (needed == first || needed == second) continue;
    for (Levels candidate : std::exchange(candidates, {})) {
      for (const std::size_t level : choices[needed]) {
        candidate[needed] = level;
        candidates.push_back(candidate);
      }
    }
  }
  const auto found = std::ranges::find_if(candidates, is_fit);
  return found == candidates.end() ? std::nullopt : std::optional(*found);
}

std::optional<Levels> with_pair(Levels base, const Choices& choices, const Pair& pair) {
  base[pair[0]] = pair[1];
  base[pair[2]] = pair[3];
  return completed(base, choices, pair[0], pair[2]);
}

// How many of the wanted pairs the case has. Nothing unless it has `needed`.
std::size_t gain_of(const Levels& levels, const Pairs& wanted, const Pair& needed) {
  const std::optional<Case> c = case_of(levels);
  std::size_t gain = 0;
  bool has_needed = false;
  if (!c) return 0;
  for_each_pair(*c, levels, [&](const Pair& pair) {
    gain += wanted.count(pair);
    has_needed = has_needed || pair == needed;
  });
  return has_needed ? gain : 0;
}

// The wanted pairs of one trait's value, blunted or not.
std::size_t wanted_with(const Levels& levels, const Pairs& wanted, std::size_t trait) {
  std::size_t count = 0;
  for (std::size_t other = 0; other < levels.size(); ++other) {
    const auto [a, b] = std::minmax(trait, other);
    count += wanted.count({a, levels[a], b, levels[b]});
  }
  return count;
}

std::size_t wanted_in(const Levels& levels, const Pairs& wanted) {
  std::size_t twice = 0;
  for (std::size_t trait = 0; trait < levels.size(); ++trait)
    twice += wanted_with(levels, wanted, trait);
  return twice / 2;
}

// The plain length is a multiple of every tile, so that all backends take it. The next one leaves a
// partial tile, and is quicker.
void prefer_odd_length(Levels& levels, const Choices& choices, const Pair& pair) {
  const std::size_t sizes = trait_named("seq_q/seq_kv");
  if (levels[sizes] != 0 || std::ranges::count(choices[sizes], 1U) == 0) return;
  levels[sizes] = 1;
  if (gain_of(levels, {pair}, pair) == 0) levels[sizes] = 0;
}

}  // namespace

Choices usual_choices() {
  Choices choices;
  for (const Trait& trait : traits()) {
    std::vector<std::size_t>& levels = choices.emplace_back(trait.usual);
    std::iota(levels.begin(), levels.end(), 0);
  }
  return choices;
}

Pairs pairs_in(const Case& c) {
  Pairs pairs;
  for_each_pair(c, levels_of(c), [&](const Pair& pair) { pairs.insert(pair); });
  return pairs;
}

std::optional<Case> with_value(const Levels& base, const Choices& choices, std::size_t trait,
                               std::size_t level) {
  Levels levels = base;
  levels[trait] = level;
  if (auto c = case_of(levels)) return c;
  const std::optional<Levels> whole = completed(levels, choices, trait, trait);
  return whole ? case_of(*whole) : std::nullopt;
}

Pairs possible_pairs(const Levels& base, const Choices& choices) {
  Pairs pairs;
  for (std::size_t a = 0; a < choices.size(); ++a) {
    for (std::size_t b = a + 1; b < choices.size(); ++b) {
      for (const std::size_t first : choices[a]) {
        for (const std::size_t second : choices[b]) {
          if (with_pair(base, choices, {a, first, b, second})) pairs.insert({a, first, b, second});
        }
      }
    }
  }
  return pairs;
}

// Greedily, from the last traits, whose values have the fewest cases to meet in.
std::vector<Case> cross(const Levels& base, const Choices& choices, Pairs wanted,
                        std::size_t extras) {
  Draws draws({0, Stream::cases});
  std::vector<std::size_t> order(choices.size());
  std::iota(order.begin(), order.end(), 0);
  std::vector<Case> cases;
  while (!wanted.empty()) {
    const Pair pair = *wanted.rbegin();
    Levels levels = with_pair(base, choices, pair).value();
    if (extras > 0) prefer_odd_length(levels, choices, pair);
    std::size_t best = gain_of(levels, wanted, pair);
    std::size_t changed = 0;
    std::size_t most = wanted_in(levels, wanted);  // bounds a gain, and needs no case to be made
    draws.shuffle(order);
    for (const std::size_t trait : order) {
      if (trait == pair[0] || trait == pair[2] || changed == extras) continue;
      const std::size_t before = levels[trait];
      const std::size_t of_others = most - wanted_with(levels, wanted, trait);
      Levels tried = levels;
      for (const std::size_t level : choices[trait]) {
        tried[trait] = level;
        const std::size_t bound = of_others + wanted_with(tried, wanted, trait);
        const std::size_t gain =
            level == before || bound <= best ? 0 : gain_of(tried, wanted, pair);
        if (gain <= best) continue;
        most = bound;
        best = gain;
        levels = tried;
      }
      changed += levels[trait] != before ? 1 : 0;
    }
    for_each_pair(cases.emplace_back(case_of(levels).value()), levels,
                  [&](const Pair& met) { wanted.erase(met); });
  }
  return cases;
}

}  // namespace sdpa
