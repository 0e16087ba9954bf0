// Dimension 0 ties every query to the fixed edge keys. Each further reserved dimension ties one
// target row to the edges of its own range.
#include "bench/verify/planting.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "bench/base/parallel.h"
#include "bench/problem/alibi.h"
#include "bench/problem/band.h"
#include "bench/tensor/random.h"
#include "bench/verify/targets.h"

namespace sdpa {
namespace {

// Where V is part of K, the dims before this are planted as K's, and the others as V's. Q is zero
// in those, so that they add nothing to a score.
constexpr std::int64_t kLatentSplit = 256;

// Few enough that each holds a share well above 16-bit rounding.
std::set<std::int64_t> edge_keys(const Case& c, const Tensors& inputs, std::int64_t b,
                                 std::int64_t kv_head) {
  const std::int64_t keys = lengths_of(c, b).seq_kv;
  const std::int64_t page = c.page_size > 0 ? c.page_size : 128;
  Draws draws({0, Stream::planting}, 2 * (b * c.kv_heads + kv_head));
  std::set<std::int64_t> edges{0};
  for (const std::int64_t border :
       {keys, page, (keys - 1) / page * page, keys / 2, draws.between(0, keys / page) * page}) {
    edges.insert({border - 1, border});
  }
  std::erase_if(edges, [&](std::int64_t key) { return key < 0 || key >= c.seq_kv; });
  for (const std::int64_t row : rows_left_over(c, b, kv_head)) {
    const auto keys = target_keys(c, inputs, b, kv_head * (c.heads / c.kv_heads), row);
    edges.insert(keys.begin(), keys.end());
  }
  return edges;
}

// Applies `change` to a row's values.
class RowEditor {
 public:
  RowEditor(const Case& c, Tensors& inputs) : c_(c), inputs_(inputs) {}

  const Tensors& inputs() const { return inputs_; }

  template <class Change>
  void query(std::int64_t b, std::int64_t h, std::int64_t row, Change change) {
    edit(Role::q, inputs_.at(Role::q).row(b, h, row), change);
  }
  template <class Change>
  void key(Role role, std::int64_t b, std::int64_t kv_head, std::int64_t key, Change change) {
    edit(role, address(role, b, kv_head, key), change);
  }
  std::byte* address(Role role, std::int64_t b, std::int64_t kv_head, std::int64_t key) {
    return inputs_.at(role).bytes().data() + key_offset(c_, inputs_, role, b, kv_head, key);
  }

 private:
  template <class Change>
  void edit(Role role, std::byte* row, Change change) {
    const Shape& shape = inputs_.at(role).shape();
    values_.resize(shape.size[3]);
    load(shape.dtype, row, shape.size[3], values_.data());
    change(values_);
    store(shape.dtype, values_.data(), shape.size[3], row);
  }

  const Case& c_;
  Tensors& inputs_;
  std::vector<double> values_;
};

struct Strengths {
  double tie = 0;  // a query and a key that both hold this in one dimension score far above others
  double noise = 1;  // on the other dimensions of Q, so that their scores stay near 1
  double gain = 1;   // on an edge key's value, where a softcap or a tiny scale holds its score down
  double score = 0;  // of an edge key
};

// Enough for one key to show among all the others at equal weights, as far as the types allow.
double most_gain(const Case& c, Accuracy accuracy) {
  const bool in_fp16 = unquantised(c).dtype == DType::fp16 || accuracy == Accuracy::fp16;
  const double room = !in_fp16 ? 4096 : c.pass == Pass::forward ? 1024 : 256;
  return std::clamp(c.seq_kv / 16.0, 256.0, room);
}

Strengths strengths_of(const Case& c, Accuracy accuracy) {
  const bool in_8_bits = accuracy == Accuracy::int8 || accuracy == Accuracy::fp8;
  const double scale = std::abs(scale_of(c));
  double tie = std::min(std::sqrt((in_8_bits ? 3 : std::log(c.seq_kv) + 3.5) / scale), 64.0);
  if (in_8_bits) {
    // Exact in fp8, since every row would share the error of rounding it.
    const double step = std::exp2(std::floor(std::log2(tie)) - 3);
    tie = std::round(tie / step) * step;
  }
  const double raw = tie * tie * scale;
  const double score = c.softcap > 0 ? c.softcap * std::tanh(raw / c.softcap) : raw;
  return {tie, std::min(1.0, 1 / (scale * std::sqrt(c.head_dim))),
          std::clamp(c.seq_kv / std::exp(score), 1.0, in_8_bits ? 64 : most_gain(c, accuracy)),
          score};
}

void plant_group(const Case& c, std::int64_t b, std::int64_t kv_head, const Strengths& strengths,
                 RowEditor& editor) {
  using Values = std::vector<double>;
  const double key_tie = std::copysign(strengths.tie, scale_of(c));
  const std::int64_t reserved = 1 + target_count(c);
  const std::int64_t heads = c.heads / c.kv_heads;
  const auto targets = target_rows(c, b, kv_head);
  const auto left_over = rows_left_over(c, b, kv_head);

  for (std::int64_t row = 0; row < c.seq_q; ++row) {
    const std::size_t target = std::ranges::find(targets, row) - targets.begin();
    for (std::int64_t h = kv_head * heads; h < (kv_head + 1) * heads; ++h) {
      editor.query(b, h, row, [&](Values& q) {
        for (double& value : q) value *= target < targets.size() ? 0 : strengths.noise;
        std::fill_n(q.begin(), reserved, 0);
        if (has_latent_values(c)) std::fill_n(q.begin() + kLatentSplit, kLatentSplit, 0);
        // Some rows see all keys alike, or the planted ones would hide what a mask does to the
        // rest.
        const bool is_plain = c.mask != MaskKind::none && (b + h + row) % 3 == 1 &&
                              (c.seq_q == 1 || std::ranges::count(left_over, row) == 0);
        if (target < targets.size() || !is_plain)
          q[target < targets.size() ? 1 + target : 0] = strengths.tie;
      });
    }
  }
  const std::set<std::int64_t> edges = edge_keys(c, editor.inputs(), b, kv_head);
  std::set<std::int64_t> planted = edges;
  std::vector<std::vector<std::int64_t>> own_edges;
  for (const std::int64_t row : targets) {
    // In the head that the sample takes for it.
    const std::int64_t h = kv_head * heads + std::ssize(own_edges) % heads;
    own_edges.push_back(target_keys(c, editor.inputs(), b, h, row));
    planted.insert(own_edges.back().begin(), own_edges.back().end());
  }
  for (const std::int64_t key : planted) {
    editor.key(Role::v, b, kv_head, key, [&](Values& v) {
      // Not a plain factor, which a row that several entries share would get many times.
      const double size =
          std::sqrt(std::inner_product(v.begin(), v.end(), v.begin(), 0.0) / v.size());
      for (double& value : v) value *= strengths.gain / std::max(size, 1.0);
    });
  }
  const int key_size = size_of(editor.inputs().at(Role::k).shape().dtype);
  const DType value_dtype = editor.inputs().at(Role::v).shape().dtype;
  for (std::int64_t key = 0; key < c.seq_kv; ++key) {
    std::fill_n(editor.address(Role::k, b, kv_head, key), reserved * key_size, std::byte{0});
    if (!has_column_of_ones(c)) continue;
    store(value_dtype, 1,
          editor.address(Role::v, b, kv_head, key) + (c.head_dim_v - 1) * size_of(value_dtype));
  }
  for (const std::int64_t key : edges) {
    editor.key(Role::k, b, kv_head, key, [&](Values& k) {
      std::ranges::fill(k, 0);
      k[0] = key_tie;
    });
  }
  for (std::size_t target = 0; target < targets.size(); ++target) {
    for (const std::int64_t key : own_edges[target]) {
      editor.key(Role::k, b, kv_head, key, [&](Values& k) { k[1 + target] = key_tie; });
    }
  }
}

// A random mask would hide half of a row's edges, and with them a fault that other masks show.
// One key head's are enough.
void uncover_edges(const Case& c, Tensors& inputs) {
  Tensor& mask = inputs.at(Role::mask);
  const Shape shape = mask.shape();
  const bool is_random = c.mask == MaskKind::boolean || c.mask == MaskKind::additive;
  if (!is_random || c.mask_pattern != MaskPattern::none || shape.size[3] == 1) return;
  const auto uncover = [&](std::int64_t b, std::int64_t h, std::int64_t row) {
    std::byte* terms = mask.row(b % shape.size[0], h % shape.size[1], row % shape.size[2]);
    for (const std::int64_t key : target_keys(c, inputs, b, h, row))
      store(shape.dtype, shape.dtype == DType::boolean ? 1 : 0, terms + key * size_of(shape.dtype));
  };
  for (std::int64_t b = 0; b < c.batch; ++b) {
    std::int64_t turn = 0;
    for (const std::int64_t row : target_rows(c, b, 0))
      uncover(b, turn++ % (c.heads / c.kv_heads), row);
    for (const std::int64_t row : rows_left_over(c, b, 0)) uncover(b, 0, row);
  }
}

// So that they take a visible share beside the planted keys, however long the row.
void raise_sinks(const Case& c, const Strengths& strengths, Tensor& sinks) {
  const double score = std::max(strengths.score, std::log(c.seq_kv) - 2);
  for (std::int64_t h = 0; h < c.heads; ++h) {
    store(DType::fp32, load(DType::fp32, sinks.row(h, 0, 0)) + score - 1, sinks.row(h, 0, 0));
  }
}

// Under the paper's slopes, the keys at a far edge would have no weight. These move a score by
// about one over the longest distance, and differ enough from the paper's to show a kernel that
// keeps those.
void draw_gentle_slopes(const Case& c, std::uint64_t seed, Tensor& slopes) {
  const auto [left, right] = sides_of(c);
  std::int64_t farthest = std::max(c.seq_q, c.seq_kv);
  if (c.prefix == 0) farthest = std::min(farthest, std::max(left, right) + 1);
  if (c.prefix == 0 && c.attention_chunk > 0) farthest = std::min(farthest, c.attention_chunk);
  Draws draws({seed, Stream::slopes});
  for (std::int64_t h = 0; h < c.heads; ++h) {
    const double slope = (0.5 + 0.75 * draws.uniform()) / farthest;
    const bool is_like_usual = std::abs(std::log2(slope / usual_slope(c.heads, h))) < 1;
    store(DType::fp32, is_like_usual ? slope / 4 : slope, slopes.row(h, 0, 0));
  }
}

}  // namespace

bool has_column_of_ones(const Case& c) {
  return c.head_dim_v > 1 && !c.sinks && c.dropout == 0 && !is_quantised(c);
}

bool has_structure(const Case& c) {
  return c.mask != MaskKind::none || c.sinks || !c.lengths.empty() || c.page_size > 0 || c.alibi ||
         c.topk > 0 || (is_quantised(c) && !has_key_scales(c));
}

Case with_other_lengths(Case c) {
  if (c.lengths.size() < 2) return c;
  std::ranges::rotate(c.lengths, c.lengths.begin() + 1);
  const auto most_rows = std::ranges::max_element(c.lengths, {}, &Lengths::seq_q);
  const auto most_keys = std::ranges::max_element(c.lengths, {}, &Lengths::seq_kv);
  const bool ragged_rows = std::ranges::min(c.lengths, {}, &Lengths::seq_q).seq_q < c.seq_q;
  for (auto entry = c.lengths.begin(); entry != c.lengths.end(); ++entry) {
    if (entry == most_keys) continue;
    auto& [seq_q, seq_kv] = *entry;
    if (seq_q < seq_kv) {
      seq_kv -= (seq_kv - seq_q + 1) / 3;
    } else if (ragged_rows && entry != most_rows) {
      const std::int64_t less = (seq_kv + 1) / 3;
      *entry = {seq_q - less, seq_kv - less};
    }
  }
  return c;
}

void plant(const Case& c, Tensors& inputs, std::uint64_t seed, Accuracy accuracy) {
  if (is_quantised(c)) {
    inputs.clear();
    inputs = blank_inputs(unquantised(c));
  }
  draw_inputs(c, inputs, seed);
  const Strengths strengths = strengths_of(c, accuracy);
  const double cost = 3.0 * c.heads / c.kv_heads * c.seq_q * c.head_dim + 50.0 * c.seq_kv + 3000;
  // Groups that share rows take turns, so that every process makes the same inputs.
  parallel_for(c.batch * c.kv_heads, has_aliased_rows(c) ? 0 : cost,
               [&](std::int64_t begin, std::int64_t end) {
                 RowEditor editor(c, inputs);
                 for (std::int64_t group = begin; group < end; ++group) {
                   plant_group(c, group / c.kv_heads, group % c.kv_heads, strengths, editor);
                 }
               });
  if (c.mask != MaskKind::none) uncover_edges(c, inputs);
  if (c.sinks) raise_sinks(c, strengths, inputs.at(Role::sinks));
  if (c.alibi) draw_gentle_slopes(c, seed, inputs.at(Role::alibi_slopes));
  if (has_latent_values(c)) share_latent_values(inputs, kLatentSplit);
  if (is_quantised(c))
    inputs = quantise_inputs(c, std::move(inputs), generated_magnitudes(c), Fit::uneven);
}

}  // namespace sdpa
