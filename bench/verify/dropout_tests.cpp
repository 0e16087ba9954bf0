// The statistics of a dropout mask.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "bench/problem/band.h"
#include "bench/tensor/random.h"
#include "bench/verify/dropout.h"
#include "bench/verify/limits.h"
#include "bench/verify/rows.h"

namespace sdpa {
namespace {

// 8-bit thresholds are common.
constexpr double kRateSlack = 1.0 / 256;
// A correct backend fails one test with a chance below e^-23, or 1e-10.
constexpr double kSurprise = 23;
constexpr double kMostWork = 1e6;
constexpr double kLeastShownWeight = 0x1p-18;

struct Tally {
  double trials = 0;
  double hits = 0;

  void add(bool hit) {
    trials += 1;
    hits += hit;
  }
  double share() const { return hits / trials; }
  // By Chernoff's bound, for every true share within `slack` of `expected`.
  bool refutes(double expected, double slack) const {
    if (trials == 0) return false;
    const double seen = share();
    const double nearest = std::clamp(seen, expected - slack, expected + slack);
    const auto part = [](double x, double y) { return x == 0 ? 0 : x * std::log(x / y); };
    return trials * (part(seen, nearest) + part(1 - seen, 1 - nearest)) > kSurprise;
  }
};

// Names a rounding of the rate to a few bits whose result `fits` what was seen. Empty for none.
template <class Fits>
std::string rounding_of(double asked, Fits fits) {
  for (const int steps : {16, 32, 64, 128, 8}) {
    for (const double count :
         {std::round(asked * steps), std::floor(asked * steps), std::ceil(asked * steps)}) {
      const double rate = count / steps;
      if (count == 0 || std::abs(rate - asked) <= kRateSlack || !fits(rate)) continue;
      return fmt::format("the rate is rounded to a multiple of 1/{0}, here {1}/{0} = {2}{3}", steps,
                         count, rate, steps == 16 ? ", as some of cuDNN's kernels do" : "");
    }
  }
  return "";
}

std::string cause_of_rate(const Tally& drops, double asked) {
  if (drops.hits == 0) {
    return asked < 1.0 / 16 ? "dropout is missing, or its rate is rounded to a multiple of 1/16"
                            : "dropout is missing";
  }
  return rounding_of(asked, [&](double rate) {
    return std::abs(drops.share() - rate) <=
           kDeviations * std::sqrt(rate * (1 - rate) / drops.trials);
  });
}

enum class Fate : std::uint8_t { unknown, kept, dropped };
using Fates = std::vector<Fate>;

class MaskTests {
 public:
  MaskTests(const Case& c, const Tensors& inputs, const ShownMask& mask)
      : c_(c), inputs_(inputs), mask_(mask) {}

  void add_row(RowIndex index, const ShownMask& other) {
    const auto weights = plain_weights(c_, inputs_, index, mask_.keys);
    const Fates fates = fates_of(mask_, index, weights);
    for (std::size_t slot = 0; slot < fates.size(); ++slot) {
      if (fates[slot] != Fate::unknown) rate_.add(fates[slot] == Fate::dropped);
      if (fates[slot] == Fate::kept) add_factor(index, slot, weights[slot]);
    }
    // No draw is in two pairs of one test.
    for (const std::size_t lag : {1, 2, 4, 8, 16, 32, 64, 128, 256}) {
      Tally& tally = pairs_[fmt::format("keys {} apart", lag)];
      for (std::size_t slot = 0; slot + lag < fates.size(); ++slot) {
        if ((slot & lag) == 0) add_pair(tally, fates[slot], fates[slot + lag]);
      }
    }
    compare("calls with different seeds", fates, fates_of(other, index, weights));
    const auto [b, h, row] = index;
    for (const std::int64_t lag : {1, 8, 64, 128}) {
      if ((row & lag) == 0) compare(fmt::format("rows {} apart", lag), fates, {b, h, row + lag});
    }
    if (h % 2 == 0) compare("neighbouring heads", fates, {b, h + 1, row});
    if (b % 2 == 0) compare("neighbouring batch entries", fates, {b + 1, h, row});
  }

  double conclude() const {
    if (rate_.refutes(c_.dropout, kRateSlack)) {
      throw Wrong(fmt::format("dropout: it drops at a rate of {:.4f} over {:.0f} weights, not the "
                              "{} that was asked for",
                              rate_.share(), rate_.trials, c_.dropout),
                  cause_of_rate(rate_, c_.dropout));
    }
    for (const auto& [name, tally] : pairs_) {
      const double expected = 2 * c_.dropout * (1 - c_.dropout);
      if (!tally.refutes(expected, 3 * kRateSlack)) continue;
      throw Wrong(fmt::format(
          "dropout: the masks of {} are not independent: they differ in {:.3f} of the places, "
          "wanted {:.3f}",
          name, tally.share(), expected));
    }
    // A kernel may scale by its rounded rate instead of the asked one.
    const double nominal = 1 / (1 - c_.dropout);
    if (factors_.trials == 0) return nominal;
    const double mean = factors_.share();
    const double rounded = 256 / std::round(256 / mean);
    const bool allowed = std::abs(1 / rounded - 1 / nominal) <= kRateSlack;
    const bool is_off = std::abs(mean / nominal - 1) > unit_roundoff(c_.dtype) + 1e-6;
    const double factor = allowed && is_off && std::abs(mean - rounded) < std::abs(mean - nominal)
                              ? rounded
                              : nominal;
    if (!(std::abs(mean / factor - 1) <= factor_error_ / factors_.trials)) {
      // Too few weights may not show a rounded rate, but the factor that goes with it is exact.
      const auto fits = [&](double rate) {
        return std::abs(mean * (1 - rate) - 1) <= factor_error_ / factors_.trials &&
               !rate_.refutes(rate, 0);
      };
      throw Wrong(fmt::format("dropout: it drops at a rate of {:.4f} and scales what it keeps by "
                              "{:.5g}, wanted {} and "
                              "1/(1-p) = {:.5g}",
                              rate_.share(), mean, c_.dropout, nominal),
                  rounding_of(c_.dropout, fits));
    }
    return factor;
  }

 private:
  static Fates fates_of(const ShownMask& mask, RowIndex index, const std::vector<double>& weights) {
    Fates fates(weights.size());
    for (std::size_t slot = 0; slot < mask.keys.size(); ++slot) {
      if (weights[slot] > kLeastShownWeight)
        fates[slot] = mask.shown(index, slot) == 0 ? Fate::dropped : Fate::kept;
    }
    return fates;
  }

  void add_factor(RowIndex index, std::size_t slot, double weight) {
    const double shown = mask_.shown(index, slot);
    if (!std::isfinite(shown)) {
      throw Wrong(fmt::format("{}: got {} under dropout with Q = 0, wanted a finite value",
                              name_of(Role::out, index), std::abs(shown)));
    }
    factors_.trials += 1;
    factors_.hits += shown / (weight * kShownValue);
    factor_error_ += weight_error(c_, 10 + alibi_reach(c_, inputs_, index)) +
                     accumulation_error(c_.seq_kv) + underflow_error(c_.dtype) / weight;
  }

  static void add_pair(Tally& tally, Fate first, Fate second) {
    if (first != Fate::unknown && second != Fate::unknown) tally.add(first != second);
  }

  void compare(const std::string& name, const Fates& first, const Fates& second) {
    Tally& tally = pairs_[name];
    for (std::size_t slot = 0; slot < first.size(); ++slot)
      add_pair(tally, first[slot], second[slot]);
  }

  void compare(const std::string& name, const Fates& fates, RowIndex with) {
    if (with.b >= c_.batch || with.h >= c_.heads || with.row >= lengths_of(c_, with.b).seq_q)
      return;
    compare(name, fates, fates_of(mask_, with, plain_weights(c_, inputs_, with, mask_.keys)));
  }

  const Case& c_;
  const Tensors& inputs_;
  const ShownMask& mask_;
  Tally rate_;
  Tally factors_;
  double factor_error_ = 0;
  std::map<std::string, Tally> pairs_;
};

}  // namespace

double test_dropout(const Case& c, const Tensors& inputs, const ShownMask& mask,
                    const ShownMask& other) {
  const std::int64_t rows = c.batch * c.heads * c.seq_q;
  const bool has_bias = c.mask != MaskKind::none || c.alibi;
  const double row_work = mask.keys.size() + 50 + c.topk + (has_bias ? c.seq_kv / 4.0 : 0);
  const auto step = static_cast<std::int64_t>(rows * row_work / kMostWork) + 1;
  Draws draws({0, Stream::sample});
  MaskTests tests(c, inputs, mask);
  for (std::int64_t first = 0; first < rows; first += step) {
    const std::int64_t i = draws.between(first, std::min(first + step, rows) - 1);
    const RowIndex index{i / c.seq_q / c.heads, i / c.seq_q % c.heads, i % c.seq_q};
    if (index.row < lengths_of(c, index.b).seq_q) tests.add_row(index, other);
  }
  return tests.conclude();
}

}  // namespace sdpa
