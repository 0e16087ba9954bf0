#include "bench/run/coordinator/shrink.h"

#include <algorithm>
#include <set>
#include <utility>

#include "bench/base/errors.h"
#include "bench/device/device.h"
#include "bench/problem/axes.h"

namespace sdpa {
namespace {

constexpr double kMostUs = 4e6;
constexpr std::int64_t kLeastDim = 8;  // fewer columns tell nothing of a cause

using Change = std::function<void(Case&)>;

class Shrinker {
 public:
  Shrinker(const Result& failure, const Verify& verify)
      : failure_(failure), verify_(verify), case_(failure.problem) {}

  std::optional<SmallestFailure> run() {
    if (!fails(case_)) return std::nullopt;
    for (Case before; !(before == case_);) {
      before = case_;
      drop_features();
      shrink_lengths();
      shrink_sizes();
    }
    if (case_ == failure_.problem) return std::nullopt;
    return SmallestFailure{case_, reason_};
  }

 private:
  // For the same cause, or it might be another fault that is found.
  bool fails(const Case& c) {
    if (now_us() > until_us_ || !tried_.insert(id_of(c)).second) return false;
    const Result result = verify_(c);
    if (result.status != Status::wrong) return false;
    if (!failure_.likely_cause.empty() && result.likely_cause != failure_.likely_cause)
      return false;
    reason_ = result.reason;
    return true;
  }

  bool attempt(const Change& change) {
    Case c = case_;
    change(c);
    if (!c.lengths.empty()) {
      c.batch = 1;
      c.seq_q = c.seq_kv = 0;
    }
    const auto mask_shape = std::exchange(c.mask_shape, std::nullopt);
    try {
      complete(c);
    } catch (const InputError&) {
      return false;
    }
    if (mask_shape && c.mask != MaskKind::none) {
      c.mask_shape = {c.batch, c.heads, c.seq_q, c.seq_kv};
      std::ranges::transform(*mask_shape, *c.mask_shape, c.mask_shape->begin(),
                             [](auto old, auto full) { return old == 1 ? 1 : full; });
    }
    if (!fails(c)) return false;
    case_ = c;
    return true;
  }

  void drop_features() {
    attempt([](Case& c) { c.window = 0, c.causal = Causal::none; });
    for (const Axis& axis : axes()) {
      const bool is_size = axis.type == Axis::Type::integer && axis.words.empty();
      if (is_size || axis.name == "dtype" || is_default(axis, case_)) continue;
      attempt([&](Case& c) { axis.parse(c, axis.text({})); });
    }
    attempt([](Case& c) { c.topk_block = 1; });
    attempt([](Case& c) { c.heads = c.kv_heads; });
    attempt([](Case& c) { c.head_dim_v = c.head_dim; });
  }

  // By halves, as in a binary search. `set` gives the case a size.
  void lower(std::int64_t size, std::int64_t least,
             const std::function<void(Case&, std::int64_t)>& set) {
    for (std::int64_t step = size - least; step > 0; step /= 2) {
      while (size - step >= least && attempt([&](Case& c) { set(c, size - step); })) size -= step;
    }
  }

  void shrink_lengths() {
    for (std::size_t entry = case_.lengths.size(); entry-- > 0 && case_.lengths.size() > 1;) {
      attempt([&](Case& c) {
        c.lengths.erase(c.lengths.begin() + static_cast<std::ptrdiff_t>(entry));
      });
    }
    for (std::size_t entry = 0; entry < case_.lengths.size(); ++entry) {
      for (const auto side : {&Lengths::seq_q, &Lengths::seq_kv}) {
        lower(case_.lengths[entry].*side, 1,
              [&](Case& c, std::int64_t size) { c.lengths[entry].*side = size; });
      }
    }
  }

  void shrink_sizes() {
    const bool is_dense = case_.lengths.empty();
    if (is_dense) lower(case_.batch, 1, [](Case& c, std::int64_t size) { c.batch = size; });
    lower(case_.kv_heads, 1, [](Case& c, std::int64_t size) {
      c.heads = c.heads / c.kv_heads * size, c.kv_heads = size;
    });
    lower(case_.heads / case_.kv_heads, 1,
          [](Case& c, std::int64_t size) { c.heads = c.kv_heads * size; });
    if (is_dense && case_.seq_q == case_.seq_kv) {
      lower(case_.seq_q, 1, [](Case& c, std::int64_t size) { c.seq_q = c.seq_kv = size; });
    }
    if (is_dense) {
      lower(case_.seq_q, 1, [](Case& c, std::int64_t size) { c.seq_q = size; });
      lower(case_.seq_kv, 1, [](Case& c, std::int64_t size) { c.seq_kv = size; });
    }
    for (std::int64_t dim = kLeastDim; dim < std::min(case_.head_dim, case_.head_dim_v); dim *= 2) {
      attempt([&](Case& c) { c.head_dim = c.head_dim_v = dim; });
    }
  }

  const Result& failure_;
  const Verify& verify_;
  Case case_;
  std::string reason_;
  std::set<std::string> tried_;
  double until_us_ = now_us() + kMostUs;
};

}  // namespace

std::optional<SmallestFailure> shrink(const Result& failure, const Verify& verify) {
  // A file's tensors have one size, and so have a mask_mod's values.
  if (!failure.problem.inputs.empty() || failure.problem.mask == MaskKind::mod) return std::nullopt;
  return Shrinker(failure, verify).run();
}

}  // namespace sdpa
