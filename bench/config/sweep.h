// Expands a sweep into its cases.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "bench/config/keys.h"

namespace sdpa {

inline constexpr double kMaxCases = 1'000'000;

// The keys of one map, in the order in which they apply.
// Many sweeps and cases share one of them.
using Settings = std::vector<std::shared_ptr<const Dimension>>;

// `other_keys` may stand in the map too, and are left alone.
Settings read_settings(const Node& map, KeyReader& reader,
                       const std::vector<std::string_view>& other_keys = {});

// The cases that the settings make of a finished one, but for those that contradict themselves.
std::vector<Case> overridden(Case c, const Settings& settings);

class SweepSpec {
 public:
  // `flags` win over the sweep's own keys, which win over `defaults`, which win over a model.
  // Adds its cases to `count`, before exclusions, and fails past kMaxCases.
  SweepSpec(const Node& node, KeyReader& reader, const Settings& defaults, const Settings& flags,
            double& count);

  // Fails where the last combination of an entry does, which is the largest as a rule.
  void try_last_cases() const;

  // Whether it sets a key that starts so.
  bool sets_key(std::string_view start) const;

  // `entry` counts through the sweep's `cases`, and `combination` through the product.
  struct Origin {
    std::size_t entry = 0;
    std::size_t combination = 0;
    std::optional<std::int64_t> calls, shapes;
    const Model* model = nullptr;
    const Layer* layer = nullptr;
  };
  // `lenient` leaves out a case whose axes contradict each other, which is otherwise an error.
  void expand(const std::function<void(Case, const Origin&)>& emit, bool lenient = false) const;

 private:
  struct Entry {
    const Node* node;
    Settings settings;
  };
  using Choices = std::vector<const Choice*>;

  std::vector<Draft> drafts_of(const Choices& choices, std::int64_t random_index) const;
  Draft draw(const Choices& choices, std::int64_t index) const;
  std::optional<Case> unless_excluded(const Draft& written, bool lenient) const;

  std::vector<Entry> entries_;
  std::vector<Settings> excluded_;
  std::int64_t random_count_ = 0;
  std::uint64_t random_seed_ = 0;
  bool random_variants_ = false;
};

}  // namespace sdpa
