// The keys of a config's `measure` section.
#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "bench/config/node.h"
#include "bench/results/measure.h"

namespace sdpa {

struct MeasureKey {
  std::string_view name;
  std::string_view help;
  std::function<void(Measure&, const Node&)> read;
  std::vector<std::string_view> words;  // where the value is one of these
};

std::span<const MeasureKey> measure_keys();
std::vector<std::string_view> measure_key_names();

// Changes the keys that `section` has.
void read_measure(const Node& section, Measure& measure);

}  // namespace sdpa
