#include "bench/problem/flops.h"

#include <limits>

#include "bench/base/errors.h"
#include "bench/problem/layout.h"
#include "bench/problem/visible.h"

namespace sdpa {
namespace {

std::uint64_t narrow(Wide count) {
  if (count > std::numeric_limits<std::uint64_t>::max()) {
    throw InputError("the case's FLOP count does not fit 64 bits");
  }
  return static_cast<std::uint64_t>(count);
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
  const DType dtype = dtype_of(c, role);
  return rows * width * size_of(dtype) / values_per_element(dtype);
}

// Of these many keys, counted over the key heads: K and V with the scales that each key has.
Wide cache_bytes(const Case& c, Wide keys) {
  const Wide scales =
      kv_scale_of(c) == KvScale::block32 ? (c.head_dim + c.head_dim_v) / kScaleBlock : 2;
  return bytes_of(c, Role::k, keys, c.head_dim) + bytes_of(c, Role::v, keys, c.head_dim_v) +
         (has_key_scales(c) ? bytes_of(c, Role::k_scale, keys, 1) * scales : 0);
}

// Those per tensor or head.
Wide shared_scale_bytes(const Case& c) {
  if (!is_quantised(c) || has_key_scales(c)) return 0;
  Wide bytes = 0;
  for (const auto& [role, shape] : shapes_of(c))
    bytes += operand_of(role) != role ? shape.bytes() : 0;
  return bytes;
}

Wide gradient_bytes(const Case& c, const Totals& all) {
  if (c.pass == Pass::forward) return 0;
  return bytes_of(c, Role::grad_q, all.rows, c.head_dim) +
         bytes_of(c, Role::grad_k, all.keys, c.head_dim) +
         bytes_of(c, Role::grad_v, all.keys, c.head_dim_v);
}

Work work_of(const Case& c, const Visible& visible) {
  const Totals all = totals_of(c);
  Wide per_pair = 0;
  for (const Product& product : products_of(c)) per_pair += product.flops_per_pair;
  Wide bytes = bytes_of(c, Role::q, all.rows, c.head_dim) + cache_bytes(c, visible.keys) +
               shared_scale_bytes(c) + bytes_of(c, Role::mask, visible.mask_elements, 1) +
               bytes_of(c, Role::indices, visible.indices, 1) +
               bytes_of(c, Role::out, all.rows, c.head_dim_v) + gradient_bytes(c, all);
  if (c.pass != Pass::forward) bytes += bytes_of(c, Role::grad_out, all.rows, c.head_dim_v);
  return {narrow(all.pairs), narrow(visible.pairs), narrow(all.pairs * per_pair),
          narrow(visible.pairs * per_pair), narrow(bytes)};
}

}  // namespace

double written_bytes(const Case& c) {
  const Totals all = totals_of(c);
  const Wide out = c.pass == Pass::backward ? 0 : bytes_of(c, Role::out, all.rows, c.head_dim_v);
  return static_cast<double>(out + gradient_bytes(c, all));
}

std::uint64_t cache_bytes_per_token(const Case& c) {
  if (!has_latent_values(c) || !c.inputs.empty()) return narrow(cache_bytes(c, c.kv_heads));
  // MLA keeps only K, whose start is V.
  const Wide scales = kv_scale_of(c) == KvScale::block32 ? c.head_dim / kScaleBlock : 1;
  return narrow(bytes_of(c, Role::k, 1, c.head_dim) +
                (has_key_scales(c) ? bytes_of(c, Role::k_scale, 1, 1) * scales : 0));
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
  rough_work(c);  // refuses counts that overflow before any time is spent
  return work_of(c, count_visible(c, seed, at_each_row));
}

Work rough_work(const Case& c) { return work_of(c, bound_visible(c)); }

}  // namespace sdpa
