#include "bench/verify/diagnosis.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "bench/results/statistics.h"
#include "bench/verify/mistakes.h"
#include "bench/verify/rows.h"

namespace sdpa {
namespace {

constexpr std::size_t kRowsTried = 6;

// Inputs are copied once, and only if some mistake changes one.
ReferenceRows commit(const Attempt& attempt, Role role, const Tensors& inputs, Tensors& copy) {
  if (attempt.misread) {
    if (copy.empty()) copy = inputs;
    attempt.misread(copy);
  }
  ReferenceRows rows = compute_reference(attempt.c, attempt.misread ? copy : inputs, attempt.groups,
                                         attempt.options)[role];
  for (const Role misread : attempt.misread_roles) copy.at(misread) = inputs.at(misread);
  for (double& value : rows.values) value *= attempt.factor;
  return rows;
}

// Over the first so many rows.
double squared_error(Role role, const Tensor& got, const ReferenceRows& wanted, std::size_t rows) {
  double sum = 0;
  for (std::size_t i = 0; i < rows; ++i) {
    const std::vector<double> values = load_row(got, wanted.index[i]);
    for (std::size_t j = 0; j < values.size(); ++j)
      sum += std::pow(distance(role, got.shape().dtype, values[j], wanted.row(i)[j]), 2);
  }
  return sum;
}

// Tries each on a few of the failed rows.
std::string known_mistake(const Case& c, const Tensors& inputs, const ReferenceOptions& options,
                          Role role, const Tensor& got, const ReferenceRows& wanted,
                          const Judgement& judgement) {
  std::vector<RowIndex> rows;
  std::vector<double> limits;
  const std::size_t step = judgement.failed.size() / kRowsTried + 1;
  for (std::size_t i = 0; i < judgement.failed.size(); i += step) {
    rows.push_back(wanted.index[judgement.failed[i]]);
    limits.push_back(wanted.limits[judgement.failed[i]]);
  }
  // Rows that fail only among many others would fit any mistake that changes little.
  const auto is_tried = [&](RowIndex index) { return std::ranges::count(rows, index) > 0; };
  const ReferenceRows tried = wanted.only(is_tried);
  if (judge(role, got, tried).failed.empty()) return "";
  const double error = squared_error(role, got, tried, tried.index.size());
  // It has to leave the rows that are right as they are.
  for (std::size_t i = 0; i < wanted.index.size() && !judgement.excess;
       i += wanted.index.size() / kRowsTried + 1) {
    if (std::ranges::count(judgement.failed, i) == 0) rows.push_back(wanted.index[i]);
  }
  std::vector<Group> groups;
  for (const RowIndex& index : rows) {
    groups.emplace_back(groups_of(c, {index}).front()).gradients = role == Role::grad_q;
  }
  Tensors copy;
  for (const Mistake& mistake : mistakes_in(c, role)) {
    Attempt attempt{c, groups, options};
    mistake.make(attempt);
    // The worst row alone rules most of them out.
    Attempt brief = attempt;
    brief.groups.resize(1);
    if (!(judge(role, got, commit(brief, role, inputs, copy)).summary.of_limit <= 1)) continue;
    const ReferenceRows mistaken = commit(attempt, role, inputs, copy);
    const double error_left = squared_error(role, got, mistaken, limits.size());
    // Zeros are what any lost row gives, and a limit that the mistake has widened fits anything,
    // unless next to none of the error is left.
    bool is_telling = false;
    for (std::size_t i = 0; i < limits.size(); ++i) {
      const double size = norm_of(mistaken.row(i));
      const bool is_tight =
          mistaken.limits[i] < std::max(2 * limits[i], size / 3) || error_left < 1e-4 * error;
      is_telling = is_telling || (size > 0 && std::isfinite(size) && is_tight);
    }
    // It has to account for the error, and not only leave more room for it.
    // A lossy kernel's limits are wide enough for a mistake that is only like the real one.
    const bool is_nearer = error_left <= error / (options.accuracy == Accuracy::exact ? 2 : 50);
    if (is_telling && is_nearer && judge(role, got, mistaken).failed.empty()) return mistake.name;
  }
  return "";
}

// Whether the failed rows are multiples of the right ones: all by one factor, or each by its own.
std::string wrong_factor(Role role, const Tensor& got, const ReferenceRows& wanted,
                         const Judgement& judgement) {
  constexpr std::size_t kFewestValues = 8;  // fewer fit some factor by chance
  ReferenceRows rows;
  std::vector<double> factors;
  for (const std::size_t i : judgement.failed) {
    const auto right = wanted.row(i);
    const double product =
        std::inner_product(right.begin(), right.end(), load_row(got, wanted.index[i]).begin(), 0.0);
    factors.push_back(product / std::pow(norm_of(right), 2));
    if (!std::isfinite(factors.back())) return "";
    rows.append(
        {{wanted.index[i]}, {right.begin(), right.end()}, {wanted.limits[i]}, {wanted.honest[i]}});
  }
  const auto fits = [&](auto factor_of_row) {
    ReferenceRows scaled = rows;
    const std::size_t width = rows.row(0).size();
    for (std::size_t i = 0; i < scaled.values.size(); ++i)
      scaled.values[i] *= factor_of_row(i / width);
    for (std::size_t i = 0; i < factors.size(); ++i) {
      scaled.limits[i] *= std::abs(factor_of_row(i));
      scaled.honest[i] *= 0.6 * std::abs(factor_of_row(i));  // a fit has to be clear
    }
    return judge(role, got, scaled).failed.empty();
  };
  const double common = median(factors);
  if (rows.values.size() >= kFewestValues && fits([&](std::size_t) { return common; })) {
    return common == 0 ? "those rows are left at zero"
                       : fmt::format("those rows are {:.3g} times the right ones", common);
  }
  const bool by_row = role == Role::out && rows.row(0).size() >= kFewestValues &&
                      fits([&](std::size_t i) { return factors[i]; });
  return by_row ? "each of those rows is a multiple of the right one, so the softmax's sum is off"
                : "";
}

}  // namespace

std::string likely_cause(const Case& c, const Tensors& inputs, const ReferenceOptions& options,
                         Role role, const Tensor& got, const ReferenceRows& wanted,
                         const Judgement& judgement) {
  std::string cause =
      is_key_gradient(role) ? "" : known_mistake(c, inputs, options, role, got, wanted, judgement);
  if (cause.empty() && role != Role::lse) cause = wrong_factor(role, got, wanted, judgement);
  if (!cause.empty()) return cause;
  if (is_gradient(role)) {
    const bool unseen =
        is_key_gradient(role) && lengths_of(c, wanted.index[judgement.failed.front()].b).seq_q == 0;
    return unseen ? "the keys of an entry without queries must get zeros" : "";
  }
  const std::size_t worst = judgement.failed.front();
  const auto is_empty = [](double value) { return value == 0 || std::isinf(value); };
  if (std::ranges::all_of(wanted.row(worst), is_empty)) {
    return "a row that sees no key must give zeros, and a log-sum-exp of -inf";
  }
  const bool lowest_row = c.mask_pattern == MaskPattern::lowest_row &&
                          wanted.index[worst].row == mask_shape_of(c)[2] / 2;
  if (lowest_row) return "a row at the lowest finite value is not hidden: it gives the mean of V";
  if (scale_of(c) <= 0 && std::isinf(judgement.summary.max_abs)) {
    return "the mask or the maximum is taken before the scale, which is not positive";
  }
  if (c.unused_slots == UnusedSlots::nan && std::isinf(judgement.summary.max_abs)) {
    return "slots past a length are read, and NaN times a weight of zero is NaN";
  }
  return "";
}

}  // namespace sdpa
