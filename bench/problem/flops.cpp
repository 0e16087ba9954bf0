#include "bench/problem/flops.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "bench/base/errors.h"
#include "bench/problem/mask.h"
#include "bench/problem/roles.h"

namespace sdpa {
namespace {

// Four sizes of 30 bits do not fit 64, and complete() keeps every count here below 2^100.
using Wide = __int128;

struct Visible {
  Wide pairs = 0;
  Wide keys = 0;  // that some row sees, over batch and key heads
  Wide mask_elements = 0;
};

std::uint64_t narrow(Wide count) {
  if (count > std::numeric_limits<std::uint64_t>::max()) {
    throw InputError("the case's FLOP count does not fit 64 bits");
  }
  return static_cast<std::uint64_t>(count);
}

// The sum of clamp(t, 0, limit) over all t below `end`.
Wide ramp_sum(Wide end, Wide limit) {
  const Wide rising = std::clamp<Wide>(end, 0, limit);
  return rising * (rising - 1) / 2 + std::max<Wide>(end - limit, 0) * limit;
}

Wide band_pairs(const Case& c, Lengths lengths) {
  const auto [seq_q, seq_kv] = lengths;
  if (c.causal == Causal::none) return Wide{seq_q} * seq_kv;
  const auto pairs_below = [&, rows = seq_q, keys = seq_kv](Wide first_row_end) {
    return ramp_sum(first_row_end + rows, keys) - ramp_sum(first_row_end, keys);
  };
  const Wide end = 1 + (c.causal == Causal::bottom_right ? seq_kv - seq_q : 0);
  return pairs_below(end) - (c.window > 0 ? pairs_below(end - c.window) : 0);
}

Visible visible_without_mask(const Case& c, std::int64_t b) {
  const Lengths lengths = lengths_of(c, b);
  if (lengths.seq_q == 0) return {};
  const Wide keys = keys_of(c, b, lengths.seq_q - 1).end - keys_of(c, b, 0).begin;
  return {band_pairs(c, lengths) * c.heads, keys * c.kv_heads};
}

// The visible pairs of one head. Marks the keys that they use.
Wide count_head(const Case& c, const MaskSource& mask, std::int64_t b, std::int64_t h,
                std::vector<char>& seen, void (*at_each_row)()) {
  const Extents size = mask_shape_of(c);
  // A case's own lowest value hides a pair in a wider mask too.
  const DType dtype = mask_dtype_of(c);
  const double hidden =
      std::max(lowest_value(dtype == DType::boolean ? c.dtype : dtype), lowest_value(c.dtype));
  std::vector<double> terms(size[3]);
  std::vector<std::int64_t> shown_before(c.seq_kv + 1);
  Wide pairs = 0;
  std::int64_t marked = 0;
  for (std::int64_t row = 0; row < lengths_of(c, b).seq_q; ++row) {
    if (at_each_row) at_each_row();
    const KeyRange keys = keys_of(c, b, row);
    if (row == 0 || size[2] > 1) {
      mask.row(b % size[0], h, row, terms);
      const KeyRange needed = size[2] > 1 ? keys : KeyRange{0, c.seq_kv};
      shown_before[needed.begin] = 0;
      for (std::int64_t key = needed.begin; key < needed.end; ++key) {
        shown_before[key + 1] = shown_before[key] + !(terms[size[3] > 1 ? key : 0] <= hidden);
      }
      marked = 0;
    }
    pairs += shown_before[keys.end] - shown_before[keys.begin];
    for (marked = std::max(marked, keys.begin); marked < keys.end; ++marked) {
      seen[marked] |= static_cast<char>(shown_before[marked + 1] - shown_before[marked]);
    }
  }
  return pairs;
}

Visible visible_with_mask(const Case& c, const MaskSource& mask, std::int64_t b,
                          void (*at_each_row)()) {
  const Extents size = mask_shape_of(c);
  const std::int64_t group = std::min(size[1], c.heads / c.kv_heads);
  const bool hides_nothing = c.mask == MaskKind::additive && c.mask_density.value_or(1) == 1 &&
                             c.mask_pattern == MaskPattern::none;
  Visible visible = hides_nothing ? visible_without_mask(c, b) : Visible{};
  for (std::int64_t first = 0; first < size[1] && !hides_nothing; first += group) {
    std::vector<char> seen(c.seq_kv);
    for (std::int64_t h = first; h < first + group; ++h) {
      visible.pairs += count_head(c, mask, b, h, seen, at_each_row) * (c.heads / size[1]);
    }
    visible.keys += Wide{std::ranges::count(seen, 1)} * (size[1] > 1 ? 1 : c.kv_heads);
  }
  const Lengths lengths = lengths_of(c, b);
  visible.mask_elements = size[1] * std::min<Wide>(band_pairs(c, lengths), Wide{size[2]} * size[3]);
  return visible;
}

Visible count_visible(const Case& c, std::uint64_t seed, void (*at_each_row)()) {
  std::optional<MaskSource> mask;
  if (c.mask != MaskKind::none) mask.emplace(c, seed);
  const bool mask_per_entry = mask && mask_shape_of(c)[0] > 1;
  const std::int64_t distinct = c.lengths.empty() && !mask_per_entry ? 1 : c.batch;
  Visible total;
  for (std::int64_t b = 0; b < distinct; ++b) {
    const Visible entry =
        mask ? visible_with_mask(c, *mask, b, at_each_row) : visible_without_mask(c, b);
    total.pairs += entry.pairs * (c.batch / distinct);
    total.keys += entry.keys * (c.batch / distinct);
    total.mask_elements = mask_per_entry ? total.mask_elements + entry.mask_elements
                                         : std::max(total.mask_elements, entry.mask_elements);
  }
  return total;
}

// Over the batch and the heads, whether visible or not.
struct Totals {
  Wide rows = 0;
  Wide keys = 0;
  Wide pairs = 0;
};

Totals totals_of(const Case& c) {
  Totals totals;
  const Wide copies = c.lengths.empty() ? c.batch : 1;
  for (std::int64_t b = 0; b * copies < c.batch; ++b) {
    const auto [seq_q, seq_kv] = lengths_of(c, b);
    totals.rows += copies * c.heads * seq_q;
    totals.keys += copies * c.kv_heads * seq_kv;
    totals.pairs += copies * c.heads * seq_q * seq_kv;
  }
  return totals;
}

Wide bytes_of(const Case& c, Role role, Wide rows, std::int64_t width) {
  return rows * width * size_of(dtype_of(c, role));
}

Wide gradient_bytes(const Case& c, const Totals& all) {
  if (c.pass == Pass::forward) return 0;
  return bytes_of(c, Role::grad_q, all.rows, c.head_dim) +
         bytes_of(c, Role::grad_k, all.keys, c.head_dim) +
         bytes_of(c, Role::grad_v, all.keys, c.head_dim_v);
}

}  // namespace

double written_bytes(const Case& c) {
  const Totals all = totals_of(c);
  const Wide out = c.pass == Pass::backward ? 0 : bytes_of(c, Role::out, all.rows, c.head_dim_v);
  return static_cast<double>(out + gradient_bytes(c, all));
}

std::vector<Product> products_of(const Case& c) {
  const std::uint64_t key = 2 * c.head_dim;
  const std::uint64_t value = 2 * c.head_dim_v;
  std::vector<Product> products;
  if (c.pass != Pass::backward) products = {{"S = Q·Kᵀ", key}, {"O = P·V", value}};
  if (c.pass != Pass::forward) {
    products.insert(products.end(), {{"S = Q·Kᵀ, again", key},
                                     {"dP = dO·Vᵀ", value},
                                     {"dV = Pᵀ·dO", value},
                                     {"dQ = dS·K", key},
                                     {"dK = dSᵀ·Q", key}});
  }
  return products;
}

Work count_work(const Case& c, std::uint64_t seed, void (*at_each_row)()) {
  const Totals all = totals_of(c);
  Wide per_pair = 0;
  for (const Product& product : products_of(c)) per_pair += product.flops_per_pair;
  const std::uint64_t dense = narrow(all.pairs * per_pair);

  const Visible visible = count_visible(c, seed, at_each_row);
  Wide bytes = bytes_of(c, Role::q, all.rows, c.head_dim) +
               bytes_of(c, Role::k, visible.keys, c.head_dim) +
               bytes_of(c, Role::v, visible.keys, c.head_dim_v) +
               bytes_of(c, Role::mask, visible.mask_elements, 1) +
               bytes_of(c, Role::out, all.rows, c.head_dim_v) + gradient_bytes(c, all);
  if (c.pass != Pass::forward) bytes += bytes_of(c, Role::grad_out, all.rows, c.head_dim_v);
  return {narrow(all.pairs), narrow(visible.pairs), dense, narrow(visible.pairs * per_pair),
          narrow(bytes)};
}

Work unmasked_work(Case c) {
  c.mask = MaskKind::none;
  return count_work(c, 0);
}

}  // namespace sdpa
