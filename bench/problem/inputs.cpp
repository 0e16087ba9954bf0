#include "bench/problem/inputs.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "bench/problem/alibi.h"
#include "bench/problem/gains.h"
#include "bench/problem/mask.h"
#include "bench/problem/stored.h"
#include "bench/problem/topk.h"
#include "bench/tensor/random.h"

namespace sdpa {
namespace {

constexpr double kFarBelow = 200;  // exp(-200) is far outside fp32
constexpr double kVeryLow = 1e5;   // below the finite stand-ins for −∞ that kernels use
constexpr double kOffset = 16;     // an fp16 sum of some thousand such values overflows

void store_integers(const std::vector<std::int32_t>& values, Tensor& tensor) {
  std::memcpy(tensor.bytes().data(), values.data(), tensor.bytes().size());
}

void fill_lengths(const Case& c, Tensor& tensor) {
  std::vector<std::int32_t> values;
  for (const auto [seq_q, seq_kv] : c.lengths) {
    values.insert(values.end(), {static_cast<int>(seq_q), static_cast<int>(seq_kv)});
  }
  store_integers(values, tensor);
}

// Entries start with the first one's pages, name their first page again halfway, and fill the end
// of their row with a page that is in use.
void share_pages(const Case& c, std::vector<std::int32_t>& pages) {
  const std::int64_t width = std::ssize(pages) / c.batch;
  for (std::int64_t b = 0; b < c.batch; ++b) {
    const auto row = pages.begin() + b * width;
    const std::int64_t used = (lengths_of(c, b).seq_kv + c.page_size - 1) / c.page_size;
    if (b > 0) std::copy_n(pages.begin(), (used + 1) / 2, row);
    if (used > 1) row[(used + 1) / 2] = row[0];
    std::fill(row + used, row + width, pages[0]);
  }
}

void fill_page_table(const Case& c, std::uint64_t seed, std::int64_t pool, Tensor& tensor) {
  std::vector<std::int32_t> pages(pool);
  std::iota(pages.begin(), pages.end(), 0);
  Draws({seed, Stream::pages}).shuffle(pages);
  pages.resize(tensor.shape().rows());
  if (c.page_table == PageTable::shared) share_pages(c, pages);
  store_integers(pages, tensor);
}

// Logits of 2 ± 1 take a visible share from short and long rows alike.
void fill_sinks(std::uint64_t seed, Tensor& tensor) {
  Draws draws({seed, Stream::sinks});
  for (std::int64_t h = 0; h < tensor.shape().size[0]; ++h) {
    store(tensor.shape().dtype, 2 + normal_of(static_cast<std::uint16_t>(draws.bits())),
          tensor.row(h, 0, 0));
  }
}

void set_first_elements(Tensor& tensor, double value) {
  for (std::int64_t row = 0; row < tensor.shape().rows(); ++row) {
    store(tensor.shape().dtype, value, tensor.bytes().data() + tensor.shape().offset(row));
  }
}

void make_values_hard(const Case& c, Tensors& inputs) {
  Tensor& q = inputs.at(Role::q);
  Tensor& k = inputs.at(Role::k);
  if (c.values == Values::nan_row) {
    std::int64_t b = 0;
    while (lengths_of(c, b).seq_q == 0) ++b;
    return store(q.shape().dtype, std::nan(""), q.row(b, 0, lengths_of(c, b).seq_q / 2));
  }
  if (c.values == Values::offset) {
    change_elements(q, 0.125, 0);  // so that every key adds to the sum
    return change_elements(inputs.at(Role::v), 1, kOffset);
  }
  const double scale = scale_of(c);
  const double large = c.values == Values::very_low
                           ? std::min(std::sqrt(kVeryLow / std::abs(scale)), 2048.0)
                           : std::min(std::sqrt(kFarBelow / std::abs(scale)), 128.0);
  set_first_elements(q, std::copysign(large, scale));
  set_first_elements(k, c.values == Values::outlier ? 0 : -large);
  if (c.values != Values::outlier) return;
  for (std::int64_t b = 0; b < c.batch; ++b) {
    for (std::int64_t h = 0; h < c.kv_heads; ++h) {
      const std::int64_t key = lengths_of(c, b).seq_kv * 2 / 3;
      store(k.shape().dtype, large, k.bytes().data() + key_offset(c, inputs, Role::k, b, h, key));
    }
  }
}

void silence_padding(const Case& c, Tensors& inputs) {
  Tensor& dout = inputs.at(Role::grad_out);
  for (std::int64_t b = 0; b < c.batch; ++b) {
    for (std::int64_t h = 0; h < c.heads; ++h) {
      for (std::int64_t row = 0; row < lengths_of(c, b).seq_q; ++row) {
        if (is_padding_row(c, inputs, b, h, row))
          std::memset(dout.row(b, h, row), 0, c.head_dim_v * size_of(dout.shape().dtype));
      }
    }
  }
}

}  // namespace

bool is_padding_row(const Case& c, const Tensors& inputs, std::int64_t b, std::int64_t h,
                    std::int64_t row) {
  constexpr double kHiding = -1e5;  // rounding it moves a weight by a few percent
  if (c.mask != MaskKind::file || inputs.at(Role::mask).shape().dtype == DType::boolean)
    return false;
  const std::vector<double> terms =
      mask_terms(inputs.at(Role::mask), b, h, row, seen_keys(c, inputs, b, row));
  return std::ranges::all_of(terms, [](double term) { return term < kHiding; }) &&
         std::ranges::any_of(terms, [](double term) { return std::isfinite(term); });
}

void draw_inputs(const Case& c, Tensors& inputs, std::uint64_t seed) {
  for (auto& [role, tensor] : inputs) {
    if (role == Role::mask) MaskSource(c, seed).fill(tensor);
    if (role == Role::sinks) fill_sinks(seed, tensor);
    if (role == Role::alibi_slopes) fill_usual_slopes(tensor);
    if (role == Role::indices) fill_indices(c, seed, tensor);
    if (role == Role::lengths) fill_lengths(c, tensor);
    if (role == Role::page_table)
      fill_page_table(c, seed, inputs.at(Role::k).shape().size[0], tensor);
  }
  fill_normal(inputs.at(Role::q), {seed, Stream::q});
  fill_normal(inputs.at(Role::k), {seed, Stream::k});
  fill_normal(inputs.at(Role::v), {seed, Stream::v});
  if (inputs.contains(Role::grad_out)) {
    fill_normal(inputs.at(Role::grad_out), {seed, Stream::grad_out});
    if (c.mask == MaskKind::file) silence_padding(c, inputs);
  }
}

Tensors blank_inputs(const Case& c) {
  Tensors inputs;
  for (const auto& [role, shape] : shapes_of(c)) {
    if (!is_output(role)) inputs.emplace(role, shape);
  }
  return inputs;
}

Tensors make_unquantised_inputs(const Case& c, std::uint64_t seed) {
  const Case wide = unquantised(c);
  Tensors inputs = blank_inputs(wide);
  draw_inputs(wide, inputs, seed);
  const bool is_stored = has_stored_operands(c);
  if (is_stored) {
    for (const Role role : kOperands) {
      const Tensor stored = read_stored(wide, role);
      copy_elements(stored.bytes().data(), stored.shape(), inputs.at(role));
    }
  } else if (is_quantised(c)) {
    spread_sizes(c, seed, inputs);
  }
  if (c.values != Values::normal && c.values != Values::low_codes) make_values_hard(c, inputs);
  if (has_latent_values(c) && !is_stored) share_latent_values(inputs, c.head_dim_v);
  return inputs;
}

Magnitudes magnitudes_of(const Case& c) {
  return is_quantised(c) && !has_stored_operands(c) ? generated_magnitudes(c) : Magnitudes();
}

Tensors make_inputs(const Case& c, std::uint64_t seed) {
  Tensors wide = make_unquantised_inputs(c, seed);
  if (!is_quantised(c)) return wide;
  return quantise_inputs(c, std::move(wide), magnitudes_of(c),
                         c.values == Values::low_codes ? Fit::low : Fit::highest);
}

void share_latent_values(Tensors& inputs, std::int64_t from_v) {
  Tensor& k = inputs.at(Role::k);
  Tensor& v = inputs.at(Role::v);
  const std::size_t first = from_v * size_of(v.shape().dtype);
  for (std::int64_t row = 0; row < v.shape().rows(); ++row) {
    std::byte* key = k.bytes().data() + k.shape().offset(row);
    std::byte* value = v.bytes().data() + v.shape().offset(row);
    std::memcpy(value, key, first);
    std::memcpy(key + first, value + first, v.shape().row_bytes() - first);
  }
}

}  // namespace sdpa
