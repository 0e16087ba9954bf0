#include "bench/run/worker/abi_problem.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "bench/verify/subject.h"

namespace sdpa {
namespace {

// In the order of their bits.
constexpr std::array kFeatureNames{
    "causal",  "causal: bottom_right", "GQA",   "a mask",  "dropout",  "window",
    "softcap", "the backward pass",    "sinks", "lengths", "page_size"};

// The plainest form of the same computation, which most backends accept and run best.
Case simplified(Case c) {
  const auto all_entries = [&](auto holds) {
    return c.lengths.empty() ? holds(Lengths{c.seq_q, c.seq_kv})
                             : std::ranges::all_of(c.lengths, holds);
  };
  const bool bottom_right = c.causal == Causal::bottom_right;
  if (all_entries([&](Lengths l) { return c.window >= (bottom_right ? l.seq_kv : l.seq_q); }))
    c.window = 0;
  if (!bottom_right) return c;
  if (c.seq_q == 1 && c.window == 0) {
    c.causal = Causal::none;
  } else if (all_entries([](Lengths l) { return l.seq_q == l.seq_kv; })) {
    c.causal = Causal::top_left;
  }
  return c;
}

std::uint64_t features_of(const Case& c) {
  const std::array needs{c.causal == Causal::top_left,
                         c.causal == Causal::bottom_right,
                         c.kv_heads != c.heads,
                         c.mask != MaskKind::none,
                         c.dropout > 0,
                         c.window > 0,
                         c.softcap > 0,
                         c.pass != Pass::forward,
                         c.sinks,
                         !c.lengths.empty(),
                         c.page_size > 0};
  static_assert(needs.size() == kFeatureNames.size());
  std::uint64_t features = 0;
  for (std::size_t bit = 0; bit < needs.size(); ++bit) features |= std::uint64_t{needs[bit]} << bit;
  return features;
}

}  // namespace

AbiProblem::AbiProblem(const Case& written, DLDevice device)
    : placements_(placements_of(written)), lengths_(2 * written.lengths.size()) {
  const Case c = simplified(written);
  for (auto& [role, placement] : placements_) {
    Shape& shape = placement.shape;
    tensors_[role] = {sizeof(SdpaTensor),
                      static_cast<std::int32_t>(role),
                      {nullptr, device, shape.rank, to_dlpack(shape.dtype), shape.size.data(),
                       shape.stride.data(), 0}};
    list_.push_back(&tensors_[role]);
  }
  set_lengths(c.lengths);
  problem_ = {.size = sizeof(SdpaProblem),
              .pass = static_cast<std::int32_t>(c.pass),
              .features = features_of(c),
              .batch = c.batch,
              .heads = c.heads,
              .kv_heads = c.kv_heads,
              .seq_q = c.seq_q,
              .seq_kv = c.seq_kv,
              .head_dim = c.head_dim,
              .head_dim_v = c.head_dim_v,
              .window = c.window,
              .page_size = c.page_size,
              .scale = scale_of(c),
              .dropout = c.dropout,
              .softcap = c.softcap,
              .lengths = lengths_.empty() ? nullptr : lengths_.data(),
              .causal = static_cast<std::int32_t>(c.causal),
              .tensor_count = static_cast<std::int32_t>(list_.size()),
              .tensors = list_.data()};
}

void AbiProblem::set_lengths(const std::vector<Lengths>& lengths) {
  for (std::size_t b = 0; b < lengths.size(); ++b) {
    lengths_.at(2 * b) = static_cast<int>(lengths[b].seq_q);
    lengths_.at(2 * b + 1) = static_cast<int>(lengths[b].seq_kv);
  }
}

void AbiProblem::require_features(std::uint64_t offered) const {
  std::vector<const char*> lacking;
  for (std::size_t bit = 0; bit < kFeatureNames.size(); ++bit) {
    if (((problem_.features & ~offered) >> bit & 1) != 0) lacking.push_back(kFeatureNames[bit]);
  }
  if (!lacking.empty())
    throw Unsupported(fmt::format("does not support {}", fmt::join(lacking, ", ")));
}

}  // namespace sdpa
