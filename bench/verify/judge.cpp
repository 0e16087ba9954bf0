#include "bench/verify/judge.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "bench/verify/limits.h"

namespace sdpa {
namespace {

constexpr std::size_t kMostSuspects = 32;

std::vector<double> load_row(const Tensor& tensor, RowIndex index) {
  std::vector<double> values(tensor.shape().size[3]);
  load(tensor.shape().dtype, tensor.row(index.b, index.h, index.row), std::ssize(values),
       values.data());
  return values;
}

// Infinite where one is finite and the other is not. The log-sum-exp of a NaN row may be anything.
double distance(double got, double wanted, const Shape& shape) {
  if (std::isnan(wanted)) return std::isnan(got) || shape.rank == 3 ? 0 : kInfinity;
  const bool overflowed = std::isinf(got) && std::signbit(got) == std::signbit(wanted) &&
                          std::abs(wanted) >= -lowest_value(shape.dtype) * (1 - 0x1p-7);
  if (overflowed) return 0;
  return std::isfinite(got) ? std::abs(got - wanted) : kInfinity;
}

// Pearson's coefficient, by Welford's updates.
class Correlation {
 public:
  void add(double x, double y) {
    const double share = 1 / ++count_;
    const double dx = x - mean_x_;
    const double dy = y - mean_y_;
    mean_x_ += dx * share;
    mean_y_ += dy * share;
    xx_ += dx * (x - mean_x_);
    yy_ += dy * (y - mean_y_);
    xy_ += dx * (y - mean_y_);
  }
  // Two constants agree in every way that a correlation can see.
  double value() const {
    if (xx_ == 0 || yy_ == 0) return xx_ == yy_ ? 1 : 0;
    return std::clamp(xy_ / std::sqrt(xx_) / std::sqrt(yy_), -1.0, 1.0);
  }

 private:
  double count_ = 0, mean_x_ = 0, mean_y_ = 0, xx_ = 0, yy_ = 0, xy_ = 0;
};

double ratio(double error, double size) { return error == 0 ? 0 : error / size; }

// A bit test, since this reads every element of every output.
template <class Word>
bool has_all_bits(const std::byte* row, std::int64_t count, Word bits) {
  bool found = false;
  for (std::int64_t i = 0; i < count; ++i) {
    Word word = 0;
    std::memcpy(&word, row + i * sizeof word, sizeof word);
    found |= (word & bits) == bits;
  }
  return found;
}

bool has_poison(const std::byte* row, const Shape& shape) {
  return shape.dtype == DType::fp32 ? has_all_bits<std::uint32_t>(row, shape.size[3], 0xffffffff)
                                    : has_all_bits<std::uint16_t>(row, shape.size[3], 0xffff);
}

}  // namespace

bool has_non_finite(const std::byte* row, const Shape& shape) {
  if (shape.dtype == DType::fp32)
    return has_all_bits<std::uint32_t>(row, shape.size[3], 0x7f800000);
  return has_all_bits<std::uint16_t>(row, shape.size[3],
                                     shape.dtype == DType::fp16 ? 0x7c00 : 0x7f80);
}

Judgement judge(const Tensor& got, const ReferenceRows& wanted) {
  Judgement judgement;
  ErrorSummary& summary = judgement.summary;
  Correlation correlation;
  double all_errors = 0;
  double all_values = 0;
  for (std::size_t i = 0; i < wanted.index.size(); ++i) {
    const std::vector<double> values = load_row(got, wanted.index[i]);
    const auto right = wanted.row(i);
    double errors = 0;
    double squares = 0;
    for (std::size_t j = 0; j < values.size(); ++j) {
      const double error = distance(values[j], right[j], got.shape());
      errors += error * error;
      summary.max_abs = std::max(summary.max_abs, error);
      if (!std::isfinite(right[j])) continue;
      squares += right[j] * right[j];
      if (error > 0 || std::isfinite(values[j])) correlation.add(values[j], right[j]);
    }
    all_errors += errors;
    all_values += squares;
    if (squares > 0) summary.worst_row = std::max(summary.worst_row, std::sqrt(errors / squares));
    const double share = ratio(std::sqrt(errors), wanted.limits[i]);
    if (!(share <= 1)) {
      judgement.failed.push_back(i);
      if (share > summary.of_limit) std::swap(judgement.failed.front(), judgement.failed.back());
    }
    summary.of_limit = std::max(summary.of_limit, std::isnan(share) ? kInfinity : share);
  }
  summary.relative = std::sqrt(ratio(all_errors, all_values));
  summary.pcc = correlation.value();
  summary.rows = std::ssize(wanted.index);
  return judgement;
}

std::string name_of(Role role, RowIndex index) {
  const bool of_keys = role == Role::grad_k || role == Role::grad_v;
  return fmt::format("{}[batch {}, head {}, {} {}]", name_of(role), index.b, index.h,
                     of_keys ? "key" : "row", index.row);
}

std::string describe_failure(Role role, const Tensor& got, const ReferenceRows& wanted,
                             const Judgement& judgement) {
  const std::size_t worst = judgement.failed.front();
  const std::vector<double> values = load_row(got, wanted.index[worst]);
  const auto right = wanted.row(worst);
  const auto error = [&](std::size_t j) { return distance(values[j], right[j], got.shape()); };
  std::size_t column = 0;
  for (std::size_t j = 1; j < values.size(); ++j) {
    if (error(j) > error(column)) column = j;
  }
  const double share = judgement.summary.of_limit;
  return fmt::format(
      "{}{}: got {:.7g}, wanted {:.7g}{}; {} of {} checked rows fail",
      name_of(role, wanted.index[worst]),
      role == Role::lse ? "" : fmt::format(" element {}", column),
      std::isnan(values[column]) ? std::abs(values[column]) : values[column], right[column],
      share < 1e6 ? fmt::format(" (the row's error is {:.3g} times its limit)", share) : "",
      judgement.failed.size(), wanted.index.size());
}

Scan scan(const Case& c, Role role, const Tensor& got, bool ones) {
  const Shape& shape = got.shape();
  const double tolerance = weight_error(c, 0) + accumulation_error(c.seq_kv);
  Scan found;
  // Rows that are wrong unless an input is NaN, then those that are wrong unless a mask hides all.
  std::vector<RowIndex> zeros;
  for_each_row(c, role, shape, [&](RowIndex index) {
    const std::byte* row = got.row(index.b, index.h, index.row);
    ++found.rows;
    bool suspect = has_non_finite(row, shape);
    if (suspect && has_poison(row, shape) && found.unwritten++ == 0) found.first_unwritten = index;
    if (role == Role::lse && load(shape.dtype, row) == -kInfinity) {
      if (keys_of(c, index.b, index.row).size() > 0) zeros.push_back(index);
      return;
    }
    if (ones && !suspect) {
      const double last = load(shape.dtype, row + shape.row_bytes() - size_of(shape.dtype));
      const bool sees_keys = keys_of(c, index.b, index.row).size() > 0;
      if (last == 0 && sees_keys) return zeros.push_back(index);
      suspect = std::abs(last - (sees_keys ? 1 : 0)) > tolerance;
    }
    if (suspect && found.suspects.size() < kMostSuspects) found.suspects.push_back(index);
  });
  const std::size_t step = zeros.size() / kMostSuspects + 1;
  for (std::size_t i = 0; i < zeros.size(); i += step) found.suspects.push_back(zeros[i]);
  return found;
}

bool same_bits(const Case& c, Role role, const Tensor& first, const Tensor& second) {
  bool same = true;
  for_each_row(c, role, first.shape(), [&](RowIndex index) {
    const auto [b, h, row] = index;
    same &=
        std::memcmp(first.row(b, h, row), second.row(b, h, row), first.shape().row_bytes()) == 0;
  });
  return same;
}

}  // namespace sdpa
