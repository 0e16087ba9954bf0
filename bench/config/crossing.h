// Few cases in which every pair of the traits' values meets.
#pragma once

#include <array>
#include <set>
#include <vector>

#include "bench/config/traits.h"

namespace sdpa {

// For each trait, the levels that may be used.
using Choices = std::vector<std::vector<std::size_t>>;
Choices usual_choices();

// A trait and its level, then a later trait and its level.
using Pair = std::array<std::size_t, 4>;
using Pairs = std::set<Pair>;

// Those whose effect the case can show: none that a third trait's value blunts.
Pairs pairs_in(const Case& c);

// `base` with one value changed, and whatever that needs. Empty where it cannot be had.
std::optional<Case> with_value(const Levels& base, const Choices& choices, std::size_t trait,
                               std::size_t level);

// Those that can meet in a case, by changing `base`.
Pairs possible_pairs(const Levels& base, const Choices& choices);

// Each case is made for one of the pairs, and differs from `base` in up to `extras` further traits,
// so as to take others along.
std::vector<Case> cross(const Levels& base, const Choices& choices, Pairs wanted,
                        std::size_t extras);

}  // namespace sdpa
