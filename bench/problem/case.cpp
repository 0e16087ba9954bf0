#include "bench/problem/case.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "bench/base/errors.h"
#include "bench/tensor/tensor.h"

namespace sdpa {
namespace {

constexpr double kMaxTensorElements = 0x1p44;

template <class... Arguments>
void require(bool condition, fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  if (!condition) throw InputError(fmt::format(format, std::forward<Arguments>(arguments)...));
}

void take_sizes_from_lengths(Case& c) {
  const std::int64_t count = std::ssize(c.lengths);
  require(c.batch == 1 || c.batch == count, "batch is {}, but lengths has {} pairs", c.batch,
          count);
  const auto seq_q = std::ranges::max(c.lengths, {}, &Lengths::seq_q).seq_q;
  const auto seq_kv = std::ranges::max(c.lengths, {}, &Lengths::seq_kv).seq_kv;
  require((c.seq_q == 0 || c.seq_q == seq_q) && (c.seq_kv == 0 || c.seq_kv == seq_kv),
          "lengths gives seq_q {} and seq_kv {}; leave seq out", seq_q, seq_kv);
  c.batch = count;
  c.seq_q = seq_q;
  c.seq_kv = seq_kv;
}

void complete_topk(Case& c) {
  if (c.topk == 0) {
    c.topk_block = 1;
    return;
  }
  require(c.topk >= c.topk_block, "topk ({}) is less than one topk_block ({})", c.topk,
          c.topk_block);
  const auto blocks_of = [&](std::int64_t keys) {
    return (keys + c.topk_block - 1) / c.topk_block;
  };
  const std::int64_t least = std::min(blocks_of(c.prefix) + 1, blocks_of(c.seq_kv)) * c.topk_block;
  require(c.topk >= least,
          "topk ({}) must be at least {}, to hold the prefix ({}) and the diagonal's block", c.topk,
          least, c.prefix);
  require(1.0 * c.batch * c.seq_q * c.topk <= kMaxTensorElements,
          "the indices of topk would have over 2^44 elements");
}

void complete_mask(Case& c) {
  if (c.mask == MaskKind::none || c.mask == MaskKind::file || c.mask == MaskKind::mod) {
    c.mask_density.reset();
    c.mask_pattern = MaskPattern::none;
  }
  if (c.mask == MaskKind::none || c.mask == MaskKind::mod) c.mask_dtype.reset();
  if (c.mask != MaskKind::mod) c.mask_mod = {};
  // A mask_mod's shape comes with its values.
  if (c.mask == MaskKind::none || (c.mask == MaskKind::mod && c.mask_mod.digest.empty()))
    c.mask_shape.reset();
  if (c.mask == MaskKind::none) return;
  require(c.mask != MaskKind::file || !c.inputs.empty(), "mask 'file' needs inputs with a mask");
  const Extents size = mask_shape_of(c);
  const Extents full{c.batch, c.heads, c.seq_q, c.seq_kv};
  double elements = 1;
  for (std::size_t axis = 0; axis < size.size(); ++axis) {
    require(size[axis] == 1 || size[axis] == full[axis], "a mask of {} does not broadcast to {}",
            text_of(size), text_of(full));
    elements *= size[axis];
  }
  require(elements <= kMaxTensorElements, "a mask of {} has over 2^44 elements", text_of(size));
  require(c.mask != MaskKind::additive || mask_dtype_of(c) != DType::boolean,
          "an additive mask cannot be bool");
  require(c.mask_pattern != MaskPattern::lowest_row || mask_dtype_of(c) != DType::boolean,
          "mask_pattern lowest_row needs an additive mask");
}

KvScale default_kv_scale(const Case& c) {
  if (is_quantised(c.dtype)) return KvScale::head;
  return is_integer(kv_dtype_of(c)) ? KvScale::token : KvScale::tensor;
}

void complete_quantisation(Case& c) {
  if (c.kv_dtype == c.dtype) c.kv_dtype.reset();
  require(!c.kv_dtype || !is_quantised(c.dtype),
          "kv_dtype {} cannot be combined with dtype {}, which quantises K and V itself",
          name_of(kv_dtype_of(c)), name_of(c.dtype));
  require(
      !c.kv_dtype || is_quantised(c),
      "kv_dtype {0} cannot be combined with dtype {1}; set dtype to {0}, or kv_dtype to default",
      name_of(kv_dtype_of(c)), name_of(c.dtype));
  if (!is_quantised(c) || c.kv_scale == default_kv_scale(c)) c.kv_scale.reset();
  require(is_quantised(c) || c.values != Values::low_codes,
          "values: low_codes needs a quantised case");
  if (!is_quantised(c)) return;
  const std::string what =
      fmt::format("{} {}", c.kv_dtype ? "kv_dtype" : "dtype", name_of(kv_dtype_of(c)));
  require(c.pass == Pass::forward && c.dropout == 0, "{} needs pass: forward, without dropout",
          what);
  require(c.kv_dtype || !has_key_scales(c), "{} needs kv_scale: head or tensor", what);
  const auto require_multiples = [&](std::int64_t of, std::string_view who) {
    require(c.head_dim % of == 0 && c.head_dim_v % of == 0,
            "{} needs multiples of {} as head_dim ({}) and head_dim_v ({})", who, of, c.head_dim,
            c.head_dim_v);
  };
  require_multiples(values_per_element(kv_dtype_of(c)), what);
  if (c.kv_scale == KvScale::block32) require_multiples(kScaleBlock, "kv_scale block32");
}

}  // namespace

double scale_of(const Case& c) { return c.scale.value_or(1 / std::sqrt(c.head_dim)); }

Lengths lengths_of(const Case& c, std::int64_t batch_entry) {
  return c.lengths.empty() ? Lengths{c.seq_q, c.seq_kv} : c.lengths[batch_entry];
}

bool is_quantised(const Case& c) { return is_quantised(kv_dtype_of(c)); }
DType kv_dtype_of(const Case& c) { return c.kv_dtype.value_or(c.dtype); }
KvScale kv_scale_of(const Case& c) { return c.kv_scale.value_or(default_kv_scale(c)); }

bool has_key_scales(const Case& c) {
  return is_quantised(c) &&
         (kv_scale_of(c) == KvScale::token || kv_scale_of(c) == KvScale::block32);
}

DType output_dtype_of(const Case& c) { return is_quantised(c.dtype) ? DType::bf16 : c.dtype; }

bool has_aliased_rows(const Case& c) {
  return c.layout == Layout::broadcast || c.page_table == PageTable::shared;
}

DType mask_dtype_of(const Case& c) {
  return c.mask_dtype.value_or(c.mask == MaskKind::additive ? output_dtype_of(c) : DType::boolean);
}

Extents mask_shape_of(const Case& c) {
  if (c.mask_shape) return *c.mask_shape;
  if (c.mask == MaskKind::padding) return {c.batch, 1, 1, c.seq_kv};
  return {1, 1, c.seq_q, c.seq_kv};
}

void complete(Case& c) {
  if (!c.lengths.empty()) take_sizes_from_lengths(c);
  require(c.heads > 0, "heads is required (or shape, model or inputs)");
  require(c.head_dim > 0, "head_dim is required");
  require(c.seq_q > 0 || c.seq_kv > 0, "seq is required (or both seq_q and seq_kv, or lengths)");
  require(c.seq_q > 0, "seq_q is required, beside seq_kv");
  require(c.seq_kv > 0, "seq_kv is required, beside seq_q");
  if (c.kv_heads == 0) c.kv_heads = c.heads;
  if (c.head_dim_v == 0) c.head_dim_v = c.head_dim;
  require(c.heads % c.kv_heads == 0, "heads ({}) is not a multiple of kv_heads ({})", c.heads,
          c.kv_heads);
  require(1.0 * c.batch * c.heads * std::max({c.seq_q, c.seq_kv, c.page_size}) *
                  std::max(c.head_dim, c.head_dim_v) <=
              kMaxTensorElements,
          "a tensor would have over 2^44 elements");
  require(c.window == 0 || c.causal != Causal::none,
          "window needs causal (or exclude this combination); without it, use window_left and "
          "window_right");
  require(c.page_size == 0 || c.pass == Pass::forward, "page_size needs pass: forward");
  require(c.values != Values::nan_row || (c.pass == Pass::forward && c.dropout == 0),
          "values: nan_row needs pass: forward, without dropout");
  if (c.page_size == 0) c.page_table = PageTable::shuffled;
  if (c.page_size == 0 && c.lengths.empty()) c.unused_slots = UnusedSlots::finite;
  require(c.page_table != PageTable::shared || c.dropout == 0,
          "page_table: shared cannot be combined with dropout");
  if (c.scale && std::abs(*c.scale * std::sqrt(c.head_dim) - 1) < 1e-12) c.scale.reset();
  complete_quantisation(c);
  complete_topk(c);
  complete_mask(c);
}

}  // namespace sdpa
