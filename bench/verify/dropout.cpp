#include "bench/verify/dropout.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "bench/problem/topk.h"
#include "bench/verify/limits.h"

namespace sdpa {
namespace {

constexpr std::uint64_t kSeed = 0x5d9a17;
constexpr std::int64_t kRun = 16;

// All keys where a few calls can show them; otherwise runs of keys from the first to the last.
std::vector<std::int64_t> choose_keys(const Case& c) {
  const std::int64_t room = std::max(8 * c.head_dim_v, 2 * kRun);
  std::vector<std::int64_t> keys;
  if (c.seq_kv <= room) {
    keys.resize(c.seq_kv);
    std::iota(keys.begin(), keys.end(), 0);
    return keys;
  }
  const std::int64_t runs = room / kRun;
  for (std::int64_t run = 0; run < runs; ++run) {
    const std::int64_t first = run * (c.seq_kv - kRun) / (runs - 1);
    for (std::int64_t key = first; key < first + kRun; ++key) keys.push_back(key);
  }
  return keys;
}

template <class Visit>
void for_each_value(const Case& c, Tensors& inputs, std::int64_t key, Visit visit) {
  std::byte* values = inputs.at(Role::v).bytes().data();
  for (std::int64_t b = 0; b < c.batch; ++b) {
    for (std::int64_t h = 0; h < c.kv_heads; ++h) {
      visit(values + key_offset(c, inputs, Role::v, b, h, key));
    }
  }
}

// The gaps between rows keep their poison.
void clear(Tensor& tensor) {
  const Shape& shape = tensor.shape();
  for (std::int64_t row = 0; row < shape.rows(); ++row) {
    std::fill_n(tensor.bytes().data() + shape.offset(row), shape.row_bytes(), std::byte{0});
  }
}

bool same_zeros(const Case& c, const Tensor& first, const Tensor& second) {
  std::vector<double> one(c.head_dim_v);
  std::vector<double> other(c.head_dim_v);
  const auto alike = [](double x, double y) { return (x == 0) == (y == 0); };
  for (std::int64_t head = 0; head < c.batch * c.heads; ++head) {
    const std::int64_t b = head / c.heads;
    for (std::int64_t row = 0; row < lengths_of(c, b).seq_q; ++row) {
      load(first.shape().dtype, first.row(b, head % c.heads, row), c.head_dim_v, one.data());
      load(second.shape().dtype, second.row(b, head % c.heads, row), c.head_dim_v, other.data());
      if (!std::ranges::equal(one, other, alike)) return false;
    }
  }
  return true;
}

}  // namespace

std::vector<double> plain_weights(const Case& c, const Tensors& inputs, RowIndex index,
                                  const std::vector<std::int64_t>& keys) {
  const KeySet seen = seen_keys(c, inputs, index.b, index.row);
  double top = 0;
  double sum = seen.size();
  if ((c.mask != MaskKind::none || c.alibi) && seen.size() > 0) {
    const std::vector<double> terms = bias_of(c, inputs, index, seen);
    top = std::ranges::max(terms);
    sum = 0;
    for (const double term : terms) sum += std::exp(term - top);
  }
  if (c.sinks) sum += std::exp(load(DType::fp32, inputs.at(Role::sinks).row(index.h, 0, 0)) - top);
  std::vector<double> weights(keys.size());
  if (!(std::abs(top) < 100 + alibi_reach(c, inputs, index))) return weights;
  KeySet asked;
  for (const std::int64_t key : keys) asked.append({key, key + 1});
  const std::vector<double> terms = bias_of(c, inputs, index, asked);
  for (std::size_t slot = 0; slot < keys.size(); ++slot) {
    if (seen.contains(keys[slot])) weights[slot] = std::exp(terms[slot] - top) / sum;
  }
  return weights;
}

double ShownMask::shown(RowIndex index, std::size_t slot) const {
  const Shape& shape = outputs.front().shape();
  const std::byte* row = outputs[slot / shape.size[3]].row(index.b, index.h, index.row);
  return load(shape.dtype, row + slot % shape.size[3] * size_of(shape.dtype));
}

void DropoutProbe::write_units(Tensors& inputs, std::size_t call) const {
  clear(inputs.at(Role::v));
  const DType dtype = dtype_of(case_, Role::v);
  const std::size_t width = case_.head_dim_v;
  for (std::size_t column = 0; column < std::min(width, mask_.keys.size() - call * width);
       ++column) {
    for_each_value(case_, inputs, mask_.keys[call * width + column], [&](std::byte* row) {
      store(dtype, kShownValue, row + column * size_of(dtype));
    });
  }
}

Tensor DropoutProbe::show(Tensors& inputs, std::size_t call, std::uint64_t seed,
                          const Subject& subject) const {
  write_units(inputs, call);
  return std::move(subject(inputs, seed).at(Role::out));
}

void DropoutProbe::read_masks(Tensors& inputs, const Subject& subject) {
  clear(inputs.at(Role::q));  // equal scores, so that no weight underflows
  mask_.outputs.clear();
  for (std::size_t call = 0; call * case_.head_dim_v < mask_.keys.size(); ++call) {
    mask_.outputs.push_back(show(inputs, call, kSeed, subject));
  }
}

void DropoutProbe::read_again(Tensors inputs, const Subject& subject) {
  if (repeats_) read_masks(inputs, subject);
}

DropoutProbe::DropoutProbe(const Case& c, Tensors inputs, const Subject& subject)
    : case_(c), mask_{choose_keys(c)} {
  read_masks(inputs, subject);
  ShownMask other{mask_.keys, {show(inputs, 0, kSeed + 1, subject)}};
  other.keys.resize(std::min<std::size_t>(other.keys.size(), c.head_dim_v));
  factor_ = test_dropout(c, inputs, mask_, other);
  // A tiny mask can repeat by chance, so it has to do so more often.
  const double first_keys = 1.0 * c.batch * c.heads * c.seq_q * other.keys.size();
  const int tries = first_keys * std::min(c.dropout, 1 - c.dropout) < 1000 ? 24 : 1;
  repeats_ = true;
  for (int i = 0; i < tries && repeats_; ++i) {
    const std::size_t call = (mask_.outputs.size() - 1) * (i % 2);
    repeats_ = same_zeros(c, mask_.outputs[call], show(inputs, call, kSeed, subject));
  }
}

std::string DropoutProbe::summary() const {
  if (!repeats_)
    return "the seed is not honoured: each call is checked against the mask that it shows";
  return fmt::format("checked against its own mask, on {} of {} keys", mask_.keys.size(),
                     case_.seq_kv);
}

bool DropoutProbe::knows(std::int64_t key) const {
  return std::ranges::binary_search(mask_.keys, key);
}

Tensors DropoutProbe::run(Tensors& inputs, const Subject& subject) {
  if (repeats_) {
    const std::size_t bytes = inputs.at(Role::v).shape().row_bytes();
    for (std::int64_t key = 0; key < case_.seq_kv; ++key) {
      if (knows(key)) continue;
      for_each_value(case_, inputs, key,
                     [&](std::byte* row) { std::fill_n(row, bytes, std::byte{0}); });
    }
    return subject(inputs, kSeed);
  }
  // The call has to show its own mask, and has one output's columns to do so.
  const std::int64_t count = std::min(case_.head_dim_v, case_.seq_kv);
  mask_.keys.resize(count);
  for (std::int64_t i = 1; i < count; ++i) mask_.keys[i] = i * (case_.seq_kv - 1) / (count - 1);
  write_units(inputs, 0);
  Tensors outputs = subject(inputs, kSeed);
  mask_.outputs = {outputs.at(Role::out)};
  return outputs;
}

// ALiBi leaves a far key too little weight to show whether it was kept, and a score may lift it.
Dropout DropoutProbe::dropout(const Tensors& inputs) const {
  return [this, &inputs](RowIndex index, std::int64_t first, std::span<double> factors) {
    const auto& keys = mask_.keys;
    const double least_shown = 16 * std::max(underflow_error(case_.dtype), kVanishingWeight);
    const std::vector<double> weights =
        case_.alibi ? plain_weights(case_, inputs, index, keys) : std::vector<double>();
    std::size_t slot = std::ranges::lower_bound(keys, first) - keys.begin();
    for (; slot < keys.size() && keys[slot] - first < std::ssize(factors); ++slot) {
      const bool is_faint = case_.alibi && repeats_ && weights[slot] < least_shown;
      const double if_unseen = is_faint ? std::nan("") : 0;
      factors[keys[slot] - first] = mask_.shown(index, slot) == 0 ? if_unseen : factor_;
    }
  };
}

}  // namespace sdpa
