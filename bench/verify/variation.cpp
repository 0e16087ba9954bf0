#include "bench/verify/variation.h"

#include <algorithm>
#include <cmath>

#include "bench/problem/alibi.h"
#include "bench/problem/mask.h"
#include "bench/problem/operands.h"
#include "bench/problem/topk.h"
#include "bench/tensor/quantisation.h"
#include "bench/verify/judge.h"

namespace sdpa {
namespace {

using Row = std::vector<double>;

// These keep the products of a backward pass within fp16.
constexpr double kMostKeyFactor = 16;
constexpr double kMostValueGain = 8;
constexpr double kMostGradientGain = 16;
constexpr double kMostForwardGain = 64;  // and this keeps a value within fp8

Row normal_row(std::int64_t width, double factor, Draws& draws) {
  std::vector<std::uint16_t> bits(width);
  draw_row({draws.bits(), Stream::variation}, 0, bits);
  Row values(width);
  std::ranges::transform(bits, values.begin(), [&](auto draw) { return factor * normal_of(draw); });
  return values;
}

// From column `first` of the row at `offset` on.
Patch patch_of(const Case& c, Role role, std::int64_t offset, const Row& values,
               std::int64_t first = 0) {
  const std::int64_t count = std::ssize(values) - first;
  const DType dtype = dtype_of(c, role);
  Patch patch{role, offset + first * size_of(dtype),
              std::vector<std::byte>(count * size_of(dtype))};
  store(dtype, values.data() + first, count, patch.bytes.data());
  return patch;
}

Row values_at(const Case& c, const Tensors& inputs, Role operand, RowIndex index) {
  Row values(width_of(c, operand));
  load_operand(c, inputs, operand, index.b, index.h, index.row, values);
  return values;
}

// What a new row's values are drawn at. A scale that the row shares leaves no room for another
// size.
double usual_size(const Case& c, const Row& old, std::int64_t first) {
  const double size = norm_of(std::span(old).subspan(first)) / std::sqrt(std::ssize(old) - first);
  return is_quantised(c) && size > 0 && std::isfinite(size) ? size : 1;
}

// A row of Q, K or V from column `first` on. A quantised one is replaced whole, with any scales
// that are its own. Under a shared scale it saturates.
std::vector<Patch> row_patches(const Case& c, const Tensors& inputs, Role role, RowIndex index,
                               Row values, std::int64_t first) {
  const auto offset = [&](Role of) {
    return row_offset(c, inputs, of, index.b, index.h, index.row);
  };
  const Shape& shape = inputs.at(role).shape();
  if (!is_quantised(shape.dtype)) return {patch_of(c, role, offset(role), values, first)};
  std::copy_n(values_at(c, inputs, role, index).begin(), first, values.begin());
  const Role scale_role = scale_role_of(role);
  const Tensor& old_scales = inputs.at(scale_role);
  Row scales(old_scales.shape().size[3],
             load(DType::fp32, old_scales.bytes().data() + offset(scale_role)));
  Patch codes{role, offset(role), std::vector<std::byte>(shape.row_bytes())};
  const std::size_t width = values.size() / scales.size();
  for (std::size_t block = 0; block < scales.size(); ++block) {
    const std::span<double> part = std::span(values).subspan(block * width, width);
    if (has_key_scales(c)) scales[block] = own_scale(c, part);
    quantise(shape.dtype, part, static_cast<float>(scales[block]),
             codes.bytes.data() + block * (codes.bytes.size() / scales.size()));
  }
  if (!has_key_scales(c)) return {codes};
  return {codes, patch_of(c, scale_role, offset(scale_role), scales)};
}

void add(const std::vector<Patch>& patches, Variation& variation) {
  variation.patches.insert(variation.patches.end(), patches.begin(), patches.end());
}

// The start of a key's codes and scales, as those of its value.
std::vector<Patch> as_latent_value(const Case& c, const Tensors& inputs, RowIndex index,
                                   std::vector<Patch> patches) {
  for (Patch& patch : patches) {
    patch.role = patch.role == Role::k ? Role::v : Role::v_scale;
    patch.offset = key_offset(c, inputs, patch.role, index.b, index.h, index.row);
    patch.bytes.resize(inputs.at(patch.role).shape().row_bytes());
  }
  return patches;
}

// Those of a row's keys whose ALiBi terms are near the largest, and so can be given a large share.
KeySet near_keys(const Case& c, const Tensors& inputs, RowIndex index) {
  KeySet seen = seen_keys(c, inputs, index.b, index.row);
  if (!c.alibi || seen.size() == 0) return seen;
  const std::int64_t centre =
      std::clamp(diagonal_of(c, index.b, index.row), seen.hull().begin, seen.hull().end - 1);
  const auto reach = static_cast<std::int64_t>(2 / slope_of(c, inputs, index.h));
  return intersection_of(seen, KeySet(KeyRange{centre - reach, centre + reach + 1}));
}

std::optional<std::int64_t> visible_key(const Case& c, const Tensors& inputs, RowIndex index,
                                        Draws& draws) {
  constexpr int kTries = 16;
  const KeySet seen = near_keys(c, inputs, index);
  for (int i = 0; i < kTries && seen.size() > 0; ++i) {
    const std::int64_t key = seen.at(draws.between(0, seen.size() - 1));
    double term = 0;
    if (c.mask != MaskKind::none)
      load_terms(inputs.at(Role::mask), index.b, index.h, index.row, key, {&term, 1});
    if (term > -100) return key;
  }
  return std::nullopt;
}

// The key is a multiple of the query. Where its score is held down, its value is larger instead.
void add_key(const Case& c, const Tensors& inputs, const Row& q, std::int64_t first,
             Renewed renewed, Variation& variation, Draws& draws) {
  const auto [b, h, row] = variation.row;
  const double scale = scale_of(c);
  const double keys = std::min(keys_of(c, b, row).size(), most_keys(c));
  const double per_factor = std::abs(scale) * std::pow(norm_of(std::span(q).subspan(first)), 2);
  const double wanted = std::log(keys) + 3 + 3 * std::abs(scale) * std::sqrt(c.head_dim);
  const double factor = renewed.k ? std::min(wanted / per_factor, kMostKeyFactor) : 0;
  const double score =
      c.softcap > 0 ? std::min(factor * per_factor, c.softcap) : factor * per_factor;
  const double most_gain = c.pass == Pass::forward ? kMostForwardGain : kMostValueGain;

  const RowIndex key{b, h / (c.heads / c.kv_heads), variation.key.value()};
  Row k = q;
  for (double& value : k) value *= std::copysign(factor, scale);
  const double size = usual_size(c, values_at(c, inputs, Role::v, key), 0);
  Row v =
      normal_row(c.head_dim_v, size * std::clamp(keys / std::exp(score), 1.0, most_gain), draws);
  if (has_latent_values(c)) v.assign(k.begin(), k.begin() + c.head_dim_v);
  const std::vector<Patch> new_key = row_patches(c, inputs, Role::k, key, k, first);
  if (renewed.k) add(new_key, variation);
  if (!renewed.v) return;
  add(has_latent_values(c) && is_quantised(c)
          ? as_latent_value(c, inputs, key, new_key)
          : row_patches(c, inputs, Role::v, key, v, has_latent_values(c) ? first : 0),
      variation);
}

void mark_head(const Case& c, const Tensors& inputs, std::int64_t group, Variation& variation,
               Draws& draws) {
  const std::int64_t b = group / c.kv_heads;
  const std::int64_t kv_head = group % c.kv_heads;
  const auto [seq_q, seq_kv] = lengths_of(c, b);
  if (seq_q == 0 || seq_kv == 0) return;
  const bool in_dout = c.pass == Pass::backward;
  const std::int64_t row = draws.between(0, (in_dout ? seq_q : seq_kv) - 1);
  const std::int64_t column = draws.between(0, c.head_dim_v - 1);
  const auto flip = [&](Role role, std::int64_t offset) {
    offset += column * size_of(dtype_of(c, role));
    const std::byte low = inputs.at(role).bytes()[offset];
    variation.patches.push_back({role, offset, {low ^ std::byte{1}}});
  };
  if (is_quantised(c)) {
    // A code's last bit would show in the output. Heads that share a scale each give it other bits.
    const std::int64_t offset = key_offset(c, inputs, Role::v_scale, b, kv_head, row);
    const auto bits = static_cast<std::byte>(draws.between(1, c.dtype == DType::fp32 ? 3 : 63));
    return variation.patches.push_back(
        {Role::v_scale, offset, {inputs.at(Role::v_scale).bytes()[offset] ^ bits}});
  }
  if (in_dout) {
    return flip(Role::grad_out,
                inputs.at(Role::grad_out).shape().offset(b, kv_head * (c.heads / c.kv_heads), row));
  }
  flip(Role::v, key_offset(c, inputs, Role::v, b, kv_head, row));
  if (has_latent_values(c)) flip(Role::k, key_offset(c, inputs, Role::k, b, kv_head, row));
}

void exchange(Patch& patch, Tensors& inputs) {
  std::ranges::swap_ranges(patch.bytes, inputs.at(patch.role).bytes().subspan(patch.offset));
}

}  // namespace

Variation draw_variation(const Case& c, const Tensors& inputs, Renewed renewed,
                         std::int64_t marked_heads, Draws& draws) {
  Variation variation;
  auto& [b, h, row] = variation.row;
  do {
    b = draws.between(0, c.batch - 1);
  } while (lengths_of(c, b).seq_q == 0);
  h = draws.between(0, c.heads - 1);
  constexpr int kTries = 16;
  bool is_padding = true;
  for (int i = 0; i < kTries && is_padding; ++i) {
    row = draws.between(0, lengths_of(c, b).seq_q - 1);
    is_padding = is_padding_row(c, inputs, b, h, row);
  }

  const std::int64_t groups = c.batch * c.kv_heads;
  const std::int64_t first_group = draws.between(0, groups - 1);
  for (std::int64_t i = 0; i < std::min(marked_heads, groups); ++i) {
    mark_head(c, inputs, (first_group + i) % groups, variation, draws);
  }
  if (c.pass != Pass::forward && !is_padding) {
    // So that one row shows in the sums over all that dK and dV are.
    const double gain = std::min(std::sqrt(c.heads / c.kv_heads * c.seq_q), kMostGradientGain);
    variation.patches.push_back(patch_of(c, Role::grad_out,
                                         inputs.at(Role::grad_out).shape().offset(b, h, row),
                                         normal_row(c.head_dim_v, gain, draws)));
  }
  if (c.pass == Pass::backward) return variation;
  const std::int64_t first =
      c.values == Values::normal || c.head_dim == 1 ? 0 : 1;  // column 0 makes them hard
  Row q = values_at(c, inputs, Role::q, variation.row);
  if (renewed.k || renewed.v) variation.key = visible_key(c, inputs, variation.row, draws);
  if (renewed.q || !variation.key || !std::isfinite(norm_of(q))) {
    q = normal_row(c.head_dim, usual_size(c, q, first), draws);
    add(row_patches(c, inputs, Role::q, variation.row, q, first), variation);
  }
  if (variation.key) add_key(c, inputs, q, first, renewed, variation, draws);
  return variation;
}

void apply(Variation& variation, Tensors& inputs) {
  for (Patch& patch : variation.patches) exchange(patch, inputs);
}

void undo(Variation& variation, Tensors& inputs) {
  std::for_each(variation.patches.rbegin(), variation.patches.rend(),
                [&](Patch& patch) { exchange(patch, inputs); });
}

}  // namespace sdpa
