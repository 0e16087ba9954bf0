#include "bench/config/steps.h"

#include <algorithm>

#include "bench/problem/axes.h"

namespace sdpa {

void StepList::add(const Case& c, const std::string& config, const std::string& sweep,
                   const SweepSpec::Origin& origin) {
  if (!origin.calls) return;
  const bool same_entry = sweep == last_sweep_ && origin.entry == last_.entry;
  if (!c.model.empty()) {
    if (!same_entry || origin.combination != last_.combination) steps_.push_back({sweep});
    steps_.back().parts.push_back(
        {id_of(c), *origin.calls, origin.layer ? origin.layer->part : ""});
  } else {
    if (programs_.empty() || programs_.back().name != config) programs_.push_back({config});
    std::vector<Alternatives>& entries = programs_.back().entries;
    if (!same_entry || entries.empty()) entries.emplace_back();
    entries.back().push_back({id_of(c), *origin.calls});
  }
  last_sweep_ = sweep;
  last_ = origin;
}

std::vector<WholeStep> StepList::finish() && {
  for (auto& [name, entries] : programs_) {
    // The first part of a step is one that tells it from the others.
    std::ranges::stable_sort(entries, std::greater(), &Alternatives::size);
    const std::size_t count = entries.front().size();
    const auto fits = [&](const Alternatives& a) { return a.size() == 1 || a.size() == count; };
    if (!std::ranges::all_of(entries, fits)) continue;
    for (std::size_t i = 0; i < count; ++i) {
      WholeStep& step = steps_.emplace_back(WholeStep{name});
      for (const Alternatives& entry : entries) step.parts.push_back(entry[i % entry.size()]);
    }
  }
  return std::move(steps_);
}

}  // namespace sdpa
