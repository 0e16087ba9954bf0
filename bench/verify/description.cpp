#include "bench/verify/description.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "bench/verify/rows.h"

namespace sdpa {
namespace {

using Indices = std::set<std::int64_t>;

// Such as "all heads", "head 3", "rows 0-63, 128" or "rows 63 to 511 in steps of 64".
std::string indices_text(const Indices& indices, std::int64_t extent, const char* one,
                         const char* many) {
  constexpr std::size_t kMostRuns = 3;
  if (indices.size() == 1) return fmt::format("{} {}", one, *indices.begin());
  if (std::ssize(indices) == extent) return fmt::format("all {}", many);
  std::vector<std::string> runs;
  Indices steps;
  std::int64_t start = *indices.begin();
  for (auto index = indices.begin(); index != indices.end(); ++index) {
    const auto next = std::next(index);
    if (next != indices.end()) steps.insert(*next - *index);
    if (next != indices.end() && *next == *index + 1) continue;
    runs.push_back(start == *index ? fmt::to_string(start) : fmt::format("{}-{}", start, *index));
    if (next != indices.end()) start = *next;
  }
  if (runs.size() <= kMostRuns) return fmt::format("{} {}", many, fmt::join(runs, " and "));
  const std::string range = fmt::format("{} to {}", *indices.begin(), *indices.rbegin());
  if (steps.size() == 1) return fmt::format("{} {} in steps of {}", many, range, *steps.begin());
  return fmt::format("{} {} from {}", indices.size(), many, range);
}

// Those whose errors are within a tenth of the worst column's. Chance leaves out a few of a row
// that is wrong throughout.
Indices wrong_columns(Role role, const Tensor& got, const ReferenceRows& wanted,
                      const Judgement& judgement) {
  std::vector<double> squares(got.shape().size[3]);
  for (const std::size_t i : judgement.failed) {
    const std::vector<double> values = load_row(got, wanted.index[i]);
    for (std::size_t j = 0; j < values.size(); ++j) {
      squares[j] += std::pow(distance(role, got.shape().dtype, values[j], wanted.row(i)[j]), 2);
    }
  }
  const double worst = std::ranges::max(squares);
  Indices wrong;
  Indices all;
  std::size_t slight = 0;
  for (std::size_t j = 0; j < squares.size(); ++j) {
    all.insert(j);
    if (squares[j] >= worst / 100) wrong.insert(j);
    slight += squares[j] < worst / 2000 ? 1 : 0;
  }
  return 2 * slight <= all.size() - wrong.size() && 2 * wrong.size() > all.size() ? all : wrong;
}

std::string places_text(Role role, const Tensor& got, const ReferenceRows& wanted,
                        const Judgement& judgement) {
  std::array<Indices, 3> indices;
  for (const std::size_t i : judgement.failed) {
    indices[0].insert(wanted.index[i].b);
    indices[1].insert(wanted.index[i].h);
    indices[2].insert(wanted.index[i].row);
  }
  const Extents& size = got.shape().size;
  const bool keys = is_key_gradient(role);
  std::vector<std::string> parts;
  if (size[0] > 1)
    parts.push_back(indices_text(indices[0], size[0], "batch entry", "batch entries"));
  if (size[1] > 1) parts.push_back(indices_text(indices[1], size[1], "head", "heads"));
  parts.push_back(indices_text(indices[2], size[2], keys ? "key" : "row", keys ? "keys" : "rows"));
  if (size[3] > 1)
    parts.push_back(
        indices_text(wrong_columns(role, got, wanted, judgement), size[3], "column", "columns"));
  return fmt::to_string(fmt::join(parts, ", "));
}

}  // namespace

std::string describe_failure(Role role, const Tensor& got, const ReferenceRows& wanted,
                             const Judgement& judgement) {
  const std::string places = places_text(role, got, wanted, judgement);
  if (const auto& excess = judgement.excess) {
    return fmt::format(
        "{} is too inaccurate: its error is {:.3g} times that of an honest kernel, where {:.2g} "
        "times is allowed (relative error {:.2g}), in {}",
        name_of(role), excess->found, excess->allowed, judgement.summary.relative, places);
  }
  const std::size_t worst = judgement.failed.front();
  const std::vector<double> values = load_row(got, wanted.index[worst]);
  const auto right = wanted.row(worst);
  const auto error = [&](std::size_t j) {
    return distance(role, got.shape().dtype, values[j], right[j]);
  };
  std::size_t column = 0;
  for (std::size_t j = 1; j < values.size(); ++j) {
    if (error(j) > error(column)) column = j;
  }
  const double share = judgement.summary.of_limit;
  return fmt::format(
      "{}{}: got {:.7g}, wanted {:.7g}{}; {} of {} checked rows fail, in {}",
      name_of(role, wanted.index[worst]),
      role == Role::lse ? "" : fmt::format(" element {}", column),
      std::isnan(values[column]) ? std::abs(values[column]) : values[column], right[column],
      share < 1e6 ? fmt::format(" (the row's error is {:.3g} times its limit)", share) : "",
      judgement.failed.size(), wanted.index.size(), places);
}

}  // namespace sdpa
