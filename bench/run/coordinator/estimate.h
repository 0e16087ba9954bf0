// How long a call will take, so that what would exceed the budget is skipped without waiting, and
// how long verifying it will.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <tuple>

#include "bench/results/run.h"

namespace sdpa {

class Estimator {
 public:
  explicit Estimator(std::optional<Peaks> peaks) : peaks_(std::move(peaks)) {}

  // From the device's peaks, and the share of them that this backend reached on a like case.
  // 0 without peaks.
  double call_s(const Result& result) const;
  // Of both checks of a result: their references, their calls, and reading what those wrote.
  double verifying_s(const Result& result) const;
  void observe(const Result& result, double call_s);

 private:
  // Backend, dtype, whether memory bounds it, and whether it has a backward pass.
  using Kind = std::tuple<std::string, DType, bool, bool>;
  struct Limit {
    Kind kind;
    double seconds = 0;
  };
  Limit limit_of(const Result& result) const;

  std::optional<Peaks> peaks_;
  std::map<Kind, double> shares_;
};

// A case's counts, as if it had no mask: they take no time to find.
Result rough_result(const Case& c);

}  // namespace sdpa
