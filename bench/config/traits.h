// The properties of a case that `check` crosses, and the values that it tries for each.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "bench/problem/case.h"

namespace sdpa {

struct Trait {
  std::string_view name;
  // The plain one is first. From `usual` on, they are tried only on a backend that takes few
  // others.
  std::vector<std::string> values;
  std::size_t usual = 0;
  std::function<void(Case&, const std::string&)> set;
  std::function<std::string(const Case&)> of;
  // Whether its value in a case can hide what the other traits do, as a scale of 0 hides the
  // values.
  std::function<bool(const Case&)> blunts;
  std::string_view needs;  // a trait without which it has no effect, or empty
};

std::span<const Trait> traits();
std::size_t trait_named(std::string_view name);

// For each trait, the place of a value in its list.
using Levels = std::vector<std::size_t>;
inline constexpr std::size_t kUnlisted = SIZE_MAX;

Levels levels_of(const Case& c);
// Empty where the values contradict each other.
std::optional<Case> case_of(const Levels& levels);

}  // namespace sdpa
