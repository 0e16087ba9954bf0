#include "bench/run/worker/abi_problem.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "bench/problem/simplified.h"
#include "bench/verify/subject.h"

namespace sdpa {
namespace {

std::int32_t to_abi(Pass pass) {
  switch (pass) {
    case Pass::forward:
      return SDPA_PASS_FORWARD;
    case Pass::backward:
      return SDPA_PASS_BACKWARD;
    case Pass::train:
      return SDPA_PASS_TRAIN;
  }
  throw std::logic_error("no such pass");
}

std::int32_t to_abi(Causal causal) {
  switch (causal) {
    case Causal::none:
      return SDPA_CAUSAL_NONE;
    case Causal::top_left:
      return SDPA_CAUSAL_TOP_LEFT;
    case Causal::bottom_right:
      return SDPA_CAUSAL_BOTTOM_RIGHT;
  }
  throw std::logic_error("no such alignment");
}

std::int32_t to_abi(KvScale scale) {
  switch (scale) {
    case KvScale::tensor:
      return SDPA_KV_SCALE_TENSOR;
    case KvScale::head:
      return SDPA_KV_SCALE_HEAD;
    case KvScale::token:
      return SDPA_KV_SCALE_TOKEN;
    case KvScale::block32:
      return SDPA_KV_SCALE_BLOCK32;
  }
  throw std::logic_error("no such scale");
}

}  // namespace

AbiProblem::AbiProblem(const Case& written, DLDevice device)
    : lengths_(2 * written.lengths.size()), mask_mod_(written.mask_mod.function) {
  const Case c = simplified(written);
  placements_ = placements_of(c);
  for (auto& [role, placement] : placements_) {
    Shape& shape = placement.shape;
    tensors_[role] = {sizeof(SdpaTensor),
                      static_cast<std::int32_t>(role),
                      {nullptr, device, shape.rank, traits_of(shape.dtype).dlpack,
                       shape.size.data(), shape.stride.data(), 0}};
    list_.push_back(&tensors_[role]);
  }
  set_lengths(c.lengths);
  problem_ = {.size = sizeof(SdpaProblem),
              .pass = to_abi(c.pass),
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
              .causal = to_abi(c.causal),
              .tensor_count = static_cast<std::int32_t>(list_.size()),
              .tensors = list_.data(),
              .window_left = c.window_left.value_or(-1),
              .window_right = c.window_right.value_or(-1),
              .attention_chunk = c.attention_chunk,
              .prefix = c.prefix,
              .topk = c.topk,
              .topk_block = c.topk_block,
              .mask_mod = mask_mod_.empty() ? nullptr : mask_mod_.c_str(),
              .kv_scale = is_quantised(c) ? to_abi(kv_scale_of(c)) : SDPA_KV_SCALE_NONE};
  needs_ = features_needed(c);
  for (const Feature& need : needs_) problem_.features |= need.bit;
}

void AbiProblem::set_lengths(const std::vector<Lengths>& lengths) {
  for (std::size_t b = 0; b < lengths.size(); ++b) {
    lengths_.at(2 * b) = static_cast<int>(lengths[b].seq_q);
    lengths_.at(2 * b + 1) = static_cast<int>(lengths[b].seq_kv);
  }
}

void AbiProblem::require_features(std::uint64_t offered) const {
  std::vector<std::string_view> lacking;
  for (const Feature& need : needs_) {
    if ((need.bit & offered) == 0) lacking.push_back(need.name);
  }
  if (!lacking.empty())
    throw Unsupported(fmt::format("does not support {}", fmt::join(lacking, ", ")));
}

}  // namespace sdpa
