#include "kernels/cuda/flash/options.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <vector>

#include "kernels/common/plugin.h"
#include "kernels/cuda/flash/variants.h"

namespace sdpa::kernels::cuda::hopper {
namespace {

using Names = std::vector<std::string>;

Names schedule_names() { return {"auto", "strided", "drawn", "paired"}; }

template <class Shapes>
Names names_of(const Shapes& shapes, Names names = {}) {
  for (const auto& shape : shapes) names.push_back(name_of(shape));
  return names;
}

// The place of an option's value in `valid`, whose first entry is the default.
std::size_t index_in(const Names& valid, const char* key, const char* value) {
  if (value == nullptr) return 0;
  const auto found = std::find(valid.begin(), valid.end(), value);
  refuse_if(found == valid.end(),
            fmt::format("option {} is '{}', not one of: {}", key, value, fmt::join(valid, ", ")));
  return found - valid.begin();
}

template <class Shapes>
std::string kernel_named(const Shapes& shapes, const char* key, const char* value) {
  const Names valid =
      names_of(shapes, {std::string(kAuto), std::string(kMma), std::string(kWgmma)});
  return valid[index_in(valid, key, value)];
}

int whole_number(const char* key, const char* value, int fallback) {
  if (value == nullptr) return fallback;
  const std::string_view text = value;
  int number = -1;
  const char* end = std::from_chars(text.begin(), text.end(), number).ptr;
  refuse_if(end != text.end() || number < 0 || number > 1000,
            fmt::format("option {} is '{}', not a whole number from 0 to 1000", key, text));
  return number;
}

}  // namespace

std::string name_of(const ForwardShape& s) {
  return fmt::format("d{}v{}m{}n{}s{}{}{}{}", s.dim, s.dim_v, s.rows(), s.keys, s.stages,
                     s.general ? "-general" : "", s.lazy ? "" : "-eager", s.holds_q ? "-held" : "");
}

std::string name_of(const BackwardShape& s) {
  return fmt::format("d{}s{}{}", s.dim, s.stages, s.general ? "-general" : "");
}

std::string name_of(Schedule schedule) { return schedule_names().at(static_cast<int>(schedule)); }

std::string forward_names() { return fmt::to_string(fmt::join(names_of(kForwardShapes), " ")); }
std::string backward_names() { return fmt::to_string(fmt::join(names_of(kBackwardShapes), " ")); }

Options read_options(const char* (*option)(const char* key)) {
  Options options;
  options.forward = kernel_named(kForwardShapes, "forward", option("forward"));
  options.backward = kernel_named(kBackwardShapes, "backward", option("backward"));
  options.schedule =
      static_cast<Schedule>(index_in(schedule_names(), "schedule", option("schedule")));
  options.l2_percent = whole_number("l2_percent", option("l2_percent"), options.l2_percent);
  options.shares = whole_number("shares", option("shares"), options.shares);
  return options;
}

}  // namespace sdpa::kernels::cuda::hopper
