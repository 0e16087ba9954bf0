#include "kernels/cpu/onednn/forms.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <limits>

#include "kernels/cpu/common/chosen_keys.h"
#include "kernels/cpu/common/rows.h"

namespace sdpa::kernels::onednn {
namespace {

constexpr int kMostFoldedRows = 2048;  // beyond, K is reused enough and the scores only grow
constexpr int kRun = 1024;
constexpr float kHidden = -std::numeric_limits<float>::infinity();

bool is_additive(const Problem& p) {
  return p.alibi_slopes || (p.mask && p.mask.dtype != DType::boolean);
}

KeyRange keys_in_use(const Problem& p) {
  if (p.lengths) return {0, p.seq_kv};
  const Band band = p.host_band(0);
  const int prefix = band.prefix_end();
  return {prefix > 0 ? 0 : band.keys(0).begin, std::max(band.keys(p.seq_q - 1).end, prefix)};
}

// Whether anything but the case's mask hides one of the keys in use from some row, or biases it.
bool has_rules(const Problem& p) {
  if (p.lengths || p.topk > 0 || p.alibi_slopes) return true;
  const Band band = p.host_band(0);
  const KeyRange all = keys_in_use(p);
  const int prefix = band.prefix_end();
  return std::max(band.keys(0).end, prefix) < all.end ||
         band.keys(p.seq_q - 1).begin > std::max(all.begin, prefix);
}

bool rules_vary_by_row(const Problem& p) {
  return p.seq_q > 1 && (p.causal != SDPA_CAUSAL_NONE || p.window_left >= 0 ||
                         p.window_right >= 0 || p.chunk > 0 || p.topk > 0 || p.alibi_slopes);
}

bool has_empty_row(const Problem& p) {
  if (p.topk > 0 && p.lengths) return true;  // those past a length choose nothing
  for (int b = 0; b < (p.lengths ? p.batch : 1); ++b) {
    const Band band = p.host_band(b);
    for (const int row : {0, p.seq_q - 1}) {
      const KeyRange keys = band.keys(row);
      if (keys.begin == keys.end && band.prefix_end() == 0) return true;
    }
  }
  return false;
}

// Whether the rows of a group's heads follow each other at one stride.
bool can_fold(const Problem& p, const Tensor& tensor) {
  if (tensor.shape[1] == 1 && tensor.shape[2] == 1) return true;
  if (tensor.shape[1] != p.heads || tensor.shape[2] != p.seq_q) return false;
  return p.seq_q == 1 || tensor.stride[1] == p.seq_q * tensor.stride[2];
}

bool is_dense(const Tensor& tensor) {
  std::int64_t elements = 1;
  for (int axis = 3; axis >= 0; --axis) {
    if (tensor.shape[axis] > 1 && tensor.stride[axis] != elements) return false;
    elements *= tensor.shape[axis];
  }
  return true;
}

// Whether the case's mask can be passed as it is. Select misreads a condition that is broadcast
// over rows, or has gaps between them.
bool mask_serves(const Problem& p, Form form) {
  const KeyRange keys = keys_in_use(p);
  if (has_rules(p) || keys.end - keys.begin != p.seq_kv || p.mask.shape[3] != p.seq_kv)
    return false;
  if (!is_dense(p.mask)) return false;
  if (form.folded && !can_fold(p, p.mask)) return false;
  if (form.masking == Masking::bias) return p.mask.dtype != DType::boolean;
  return p.mask.shape[2] == p.seq_q && (!form.folded || p.mask.shape[1] == p.heads);
}

void store(const Tensor& mask, std::int64_t offset, int count, const float* bias) {
  if (mask.dtype != DType::boolean) return cpu::store_row(mask, offset, count, bias);
  std::transform(bias, bias + count, static_cast<std::uint8_t*>(mask.data) + offset,
                 [](float term) { return term == 0; });
}

// What the mask and ALiBi add to a row's scores of keys that it sees.
void load_bias(const Problem& p, int b, int head, int row, KeyRange keys, float* bias) {
  const int count = keys.end - keys.begin;
  if (p.mask) {
    cpu::load_mask(p.mask, b, head, row, keys.begin, count, bias);
  } else {
    std::fill_n(bias, count, 0.F);
  }
  if (!p.alibi_slopes) return;
  const float slope = *p.alibi_slopes.row<const float>(head, 0, 0);
  const int diagonal = p.host_band(b).diagonal(row) - keys.begin;
  for (int i = 0; i < count; ++i) bias[i] -= slope * static_cast<float>(std::abs(diagonal - i));
}

// Calls visit(range) on each run of consecutive keys.
template <class Visit>
void for_each_run(std::span<const std::int32_t> keys, const Visit& visit) {
  for (std::size_t first = 0, end = 1; first < keys.size(); first = end++) {
    while (end < keys.size() && keys[end] == keys[end - 1] + 1) ++end;
    visit(KeyRange{keys[first], keys[end - 1] + 1});
  }
}

Tensor cut(Tensor cache, KeyRange keys) {
  cache.data =
      static_cast<std::byte*>(cache.data) + cache.offset(0, 0, keys.begin) * size_of(cache.dtype);
  cache.shape[2] = keys.end - keys.begin;
  return cache;
}

}  // namespace

std::string name_of(Form form) {
  constexpr std::array kNames{"bias", "select"};
  return std::string(form.folded ? "folded_" : "") + kNames.at(static_cast<int>(form.masking));
}

std::string axes_as_mask(const Problem& p) {
  if (!has_rules(p)) return {};
  const std::pair<bool, const char*> axes[] = {{p.window_left >= 0, "window_left"},
                                               {p.window_right >= 0, "window_right"},
                                               {p.chunk > 0, "attention_chunk"},
                                               {p.prefix > 0, "prefix"},
                                               {static_cast<bool>(p.alibi_slopes), "alibi"},
                                               {p.topk > 0, "topk"}};
  std::string names;
  for (const auto& [is_set, name] : axes) {
    if (is_set) names += (names.empty() ? "" : ", ") + std::string(name);
  }
  return names;
}

std::vector<Form> forms_of(const Problem& p) {
  std::vector<Form> forms;
  const bool hides = p.mask || has_rules(p);
  const bool foldable = p.group() > 1 && std::int64_t{p.seq_q} * p.group() <= kMostFoldedRows &&
                        can_fold(p, p.q) && can_fold(p, p.out);
  for (const bool folded : {true, false}) {
    if (folded && !foldable) continue;
    // The pattern with a softcap has Select and no Add.
    if (p.softcap == 0 || !hides) forms.push_back({Masking::bias, folded});
    if (!hides || is_additive(p)) continue;
    const Form select{Masking::select, folded};
    if (p.softcap != 0 || (p.mask && mask_serves(p, select))) forms.push_back(select);
  }
  return forms;
}

Operands::Operands(const Problem& problem, Form form)
    : may_hide_a_row(problem.mask || has_empty_row(problem)),
      p_(problem),
      form_(form),
      keys_(keys_in_use(problem)) {
  q = operand_of(p_.q);
  out = operand_of(p_.out);
  k = operand_of(cut(p_.k, keys_));
  v = operand_of(cut(p_.v, keys_));
  if (!p_.mask && !has_rules(p_)) return;
  if (p_.mask && mask_serves(p_, form)) {
    mask = operand_of(p_.mask);
    return;
  }
  allocate_mask();
  if (!follows_inputs()) fill_mask();
  mask = operand_of(made_);
}

void Operands::refresh() {
  if (made_ && follows_inputs()) fill_mask();
}

Operand Operands::operand_of(const Tensor& t) const {
  Operand operand{t.data, t.dtype, {t.shape, t.shape + 4}, {t.stride, t.stride + 4}};
  if (p_.group() > 1) {
    const std::int64_t group = t.shape[1] == p_.heads ? p_.group() : 1;
    operand.shape[1] /= group;
    operand.strides[1] *= group;
    if (form_.folded) {
      operand.shape[2] *= group;
      if (t.shape[2] == 1) operand.strides[2] = t.stride[1];
    } else {
      operand.shape.insert(operand.shape.begin() + 2, group);
      operand.strides.insert(operand.strides.begin() + 2, t.stride[1]);
    }
  }
  // oneDNN tells a layout from its strides, those of axes of size 1 too.
  std::int64_t extent = 1;
  for (std::size_t axis = operand.shape.size(); axis-- > 0;) {
    if (operand.shape[axis] == 1) operand.strides[axis] = extent;
    extent = std::max(extent, operand.shape[axis] * operand.strides[axis]);
  }
  return operand;
}

// Dense, and broadcast along every axis on which it does not depend.
void Operands::allocate_mask() {
  const auto mask_varies = [&](int axis) { return p_.mask.shape[axis] > 1; };
  const bool selects = form_.masking == Masking::select;
  bool by_head = mask_varies(1) || p_.alibi_slopes;
  bool by_row = selects || mask_varies(2) || rules_vary_by_row(p_);
  if (form_.folded) by_head = by_row = by_head || by_row;

  DType term = is_additive(p_) ? p_.mask.dtype : p_.dtype();
  if (p_.alibi_slopes) term = DType::fp32;
  made_ = {.dtype = selects ? DType::boolean : term,
           .shape = {mask_varies(0) || p_.lengths || p_.topk > 0 ? p_.batch : 1,
                     by_head ? p_.heads : 1, by_row ? p_.seq_q : 1, keys_.end - keys_.begin}};
  std::int64_t elements = 1;
  for (int axis = 3; axis >= 0; --axis) {
    made_.stride[axis] = elements;
    elements *= made_.shape[axis];
  }
  storage_.resize(elements * size_of(made_.dtype));
  made_.data = storage_.data();
}

void Operands::fill_mask() {
  const std::int64_t heads = made_.shape[1];
  const std::int64_t rows = made_.shape[2];
#pragma omp parallel for schedule(static)
  for (std::int64_t index = 0; index < made_.shape[0] * heads * rows; ++index) {
    const auto b = static_cast<int>(index / rows / heads);
    const auto head = static_cast<int>(index / rows % heads);
    const auto row = static_cast<int>(index % rows);
    const Band band = p_.host_band(b);
    const std::int64_t origin = made_.offset(b, head, row) - keys_.begin;
    std::array<float, kRun> run;
    const auto hide = [&](KeyRange keys) {
      std::fill_n(run.data(), std::clamp(keys.end - keys.begin, 0, kRun), kHidden);
      for (int key = keys.begin; key < keys.end; key += kRun) {
        store(made_, origin + key, std::min(kRun, keys.end - key), run.data());
      }
    };
    const auto show = [&](KeyRange keys) {
      for (int key = keys.begin; key < keys.end; key += kRun) {
        const int count = std::min(kRun, keys.end - key);
        load_bias(p_, b, head, row, {key, key + count}, run.data());
        store(made_, origin + key, count, run.data());
      }
    };
    if (p_.topk > 0) {
      hide(keys_);
      for_each_run(cpu::chosen_keys(p_, b, row), show);
      continue;
    }
    const int prefix = std::max(band.prefix_end(), keys_.begin);
    const KeyRange seen = band.keys(row);
    const int begin = std::clamp(seen.begin, prefix, keys_.end);
    const int end = std::clamp(seen.end, begin, keys_.end);
    show({keys_.begin, prefix});
    hide({prefix, begin});
    show({begin, end});
    hide({end, keys_.end});
  }
}

}  // namespace sdpa::kernels::onednn
