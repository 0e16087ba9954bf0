// The options of backends, and the backends that lists of values sweep.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "bench/base/text.h"
#include "bench/config/node.h"
#include "bench/results/run.h"

namespace sdpa {

// Each is a process, and all are alive at once.
inline constexpr std::size_t kMaxVariants = 64;

// A backend as a config or a flag names it.
struct NamedBackend {
  BackendInfo info;
  std::map<std::string, Words> lists;  // the options with several values, which `info` lacks
};

// `values` is one value or a list.
void set_option(NamedBackend& backend, const std::string& key, const Node& values);

// What follows the "=" of --option. Commas make a list, except within parentheses or braces.
Node parse_option_value(const std::string& text, const std::string& place);

// One of the backends that a named one stands for.
struct Variant {
  std::string family;  // the name that it was given
  BackendInfo info;    // such as "mine-tile-16"; a backend without lists keeps its name
};

// A variant for each combination of each backend's lists. NAME@base follows NAME, so that every
// variant has its twin. Throws InputError.
std::vector<Variant> variants_of(const std::vector<NamedBackend>& backends);

}  // namespace sdpa
