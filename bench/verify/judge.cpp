#include "bench/verify/judge.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "bench/results/statistics.h"
#include "bench/verify/limits.h"
#include "bench/verify/rows.h"

namespace sdpa {
namespace {

// Two honest results of a row differ by less than so many times the error of one.
constexpr double kHonestDistances = 5;
constexpr double kWidestTolerance = 0.25;

// Pearson's coefficient. Values are taken from the first ones, so that a large mean cancels
// nothing.
class Correlation {
 public:
  void add(double x, double y) {
    if (count_++ == 0) first_ = {x, y};
    x -= first_.first;
    y -= first_.second;
    x_ += x;
    y_ += y;
    xx_ += x * x;
    yy_ += y * y;
    xy_ += x * y;
  }
  // Two constants agree in every way that a correlation can see.
  double value() const {
    if (xx_ == 0 || yy_ == 0) return xx_ == yy_ ? 1 : 0;
    const double spreads = std::sqrt(xx_ - x_ * x_ / count_) * std::sqrt(yy_ - y_ * y_ / count_);
    return std::clamp((xy_ - x_ * y_ / count_) / spreads, -1.0, 1.0);
  }

 private:
  std::pair<double, double> first_;
  double count_ = 0, x_ = 0, y_ = 0, xx_ = 0, yy_ = 0, xy_ = 0;
};

double ratio(double error, double size) { return error == 0 ? 0 : error / size; }

// What float64 leaves of terms that cancel exactly, as in the dQ of a row with one key.
bool is_zero(double norm, double honest) { return norm < 1e-9 && norm <= 1e-6 * honest; }

struct Mean {
  double squares = 0;
  double rows = 0;

  void add(double x) {
    squares += x * x;
    rows += 1;
  }
  double root() const { return rows > 0 ? std::sqrt(squares / rows) : 0; }
};

// Each row counts alike, so that the small outputs of long rows do not vanish beside short ones'.
void judge_together(Role role, const ReferenceRows& wanted, const std::vector<double>& errors,
                    Judgement& judgement) {
  const auto head_of = [&](std::size_t i) {
    return std::pair(wanted.index[i].b, wanted.index[i].h);
  };
  Mean all;
  double beyond = 0;
  std::map<std::pair<std::int64_t, std::int64_t>, Mean> heads;
  for (std::size_t i = 0; i < errors.size(); ++i) {
    // An empty row or a NaN has no error to compare.
    if (!(wanted.honest[i] > 0) ||
        std::ranges::all_of(wanted.row(i), [](double x) { return x == 0; }))
      continue;
    all.add(errors[i] / wanted.honest[i]);
    beyond += errors[i] > 2 * wanted.honest[i] ? 1 : 0;
    heads[head_of(i)].add(errors[i] / wanted.honest[i]);
  }
  if (all.rows == 0) return;
  judgement.summary.over_honest = all.root();
  judgement.is_widespread = 3 * beyond > all.rows;
  if (!judgement.failed.empty()) return;

  const auto exceeds = [&](const Mean& mean) {
    const double multiple = honest_multiple(role, mean.rows, wanted.row(0).size());
    if (mean.root() <= multiple) return false;
    if (!judgement.excess) judgement.excess = {mean.root(), multiple};
    return true;
  };
  // Where some heads are sound, the fault is in the others.
  const auto is_sound = [](const auto& head) { return head.second.root() < 1.5; };
  const bool whole = exceeds(all) && std::ranges::none_of(heads, is_sound);
  const bool any = judgement.excess.has_value();
  std::erase_if(heads, [&](const auto& head) {
    return !whole && (any ? is_sound(head) : !exceeds(head.second));
  });
  for (std::size_t i = 0; i < errors.size(); ++i) {
    if (heads.contains(head_of(i)) && errors[i] > wanted.honest[i]) judgement.failed.push_back(i);
  }
}

}  // namespace

double distance(Role role, DType dtype, double got, double wanted) {
  if (std::isnan(wanted)) return std::isnan(got) || role == Role::lse ? 0 : kInfinity;
  const bool overflowed = std::isinf(got) && std::signbit(got) == std::signbit(wanted) &&
                          std::abs(wanted) >= -lowest_value(dtype) * (1 - 0x1p-7);
  if (overflowed) return 0;
  return std::isfinite(got) ? std::abs(got - wanted) : kInfinity;
}

Judgement judge(Role role, const Tensor& got, const ReferenceRows& wanted) {
  Judgement judgement;
  ErrorSummary& summary = judgement.summary;
  Correlation correlation;
  std::vector<double> row_errors;
  double all_errors = 0;
  double all_values = 0;
  for (std::size_t i = 0; i < wanted.index.size(); ++i) {
    if (wanted.limits[i] == kInfinity) {
      row_errors.push_back(0);
      continue;
    }
    const std::vector<double> values = load_row(got, wanted.index[i]);
    const auto right = wanted.row(i);
    double errors = 0;
    double squares = 0;
    for (std::size_t j = 0; j < values.size(); ++j) {
      const double apart = std::abs(values[j] - right[j]);
      const double error =
          std::isfinite(apart) ? apart : distance(role, got.shape().dtype, values[j], right[j]);
      errors += error * error;
      summary.max_abs = std::max(summary.max_abs, error);
      if (!std::isfinite(right[j])) continue;
      squares += right[j] * right[j];
      if (error > 0 || std::isfinite(values[j])) correlation.add(values[j], right[j]);
    }
    all_errors += errors;
    row_errors.push_back(std::sqrt(errors));
    if (!is_zero(std::sqrt(squares), wanted.honest[i])) {
      all_values += squares;
      summary.worst_row = std::max(summary.worst_row, std::sqrt(errors / squares));
    }
    const double share = ratio(std::sqrt(errors), wanted.limits[i]);
    if (!(share <= 1)) {
      judgement.failed.push_back(i);
      if (share > summary.of_limit) std::swap(judgement.failed.front(), judgement.failed.back());
    }
    summary.of_limit = std::max(summary.of_limit, std::isnan(share) ? kInfinity : share);
  }
  // Against a reference of zeros the error is absolute, and there is nothing to correlate.
  summary.relative =
      std::sqrt(ratio(all_errors, all_values > 0 ? all_values : wanted.values.size()));
  summary.pcc = all_values > 0 ? correlation.value() : judgement.failed.empty() ? 1 : 0;
  summary.rows = std::ssize(wanted.index);
  judge_together(role, wanted, row_errors, judgement);
  return judgement;
}

double norm_of(std::span<const double> row) {
  double squares = 0;
  for (const double value : row) squares += value * value;
  return std::sqrt(squares);
}

double tolerance_of(Role role, const ReferenceRows& rows) {
  std::vector<double> shares;
  for (std::size_t i = 0; i < rows.index.size(); ++i) {
    const double norm = norm_of(rows.row(i));
    if (!std::isfinite(norm) || is_zero(norm, rows.honest[i])) continue;
    shares.push_back(role == Role::lse ? rows.limits[i] / 2
                                       : kHonestDistances * rows.honest[i] / norm);
  }
  return shares.empty() ? 0 : std::min(median(shares), kWidestTolerance);
}

}  // namespace sdpa
