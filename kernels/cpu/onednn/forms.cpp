#include "kernels/cpu/onednn/forms.h"

#include <algorithm>
#include <array>
#include <limits>

#include "kernels/cpu/common/rows.h"

namespace sdpa::kernels::onednn {
namespace {

constexpr int kMostFoldedRows = 2048;  // beyond, K is reused enough and the scores only grow
constexpr int kRun = 1024;

bool is_additive(const Problem& p) { return p.mask && p.mask.dtype != DType::boolean; }

KeyRange keys_in_use(const Problem& p) {
  if (p.lengths) return {0, p.seq_kv};
  const Band band = p.host_band(0);
  return {band.keys(0).begin, band.keys(p.seq_q - 1).end};
}

// Whether causality, the window or the lengths hide one of the keys in use from some row.
bool has_band(const Problem& p) {
  if (p.lengths) return true;
  const Band band = p.host_band(0);
  const KeyRange all = keys_in_use(p);
  return band.keys(0).end < all.end || band.keys(p.seq_q - 1).begin > all.begin;
}

bool has_empty_row(const Problem& p) {
  for (int b = 0; b < (p.lengths ? p.batch : 1); ++b) {
    for (const int row : {0, p.seq_q - 1}) {
      const KeyRange keys = p.host_band(b).keys(row);
      if (keys.begin == keys.end) return true;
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
  if (has_band(p) || keys.end - keys.begin != p.seq_kv || p.mask.shape[3] != p.seq_kv) return false;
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

std::vector<Form> forms_of(const Problem& p) {
  std::vector<Form> forms;
  const bool hides = p.mask || has_band(p);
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
  if (!p_.mask && !has_band(p_)) return;
  if (p_.mask && mask_serves(p_, form)) {
    mask = operand_of(p_.mask);
    return;
  }
  allocate_mask();
  if (!p_.mask) fill_mask();
  mask = operand_of(made_);
}

void Operands::refresh() {
  if (p_.mask && made_) fill_mask();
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
  bool by_head = mask_varies(1);
  bool by_row = selects || mask_varies(2) || (p_.causal != SDPA_CAUSAL_NONE && p_.seq_q > 1);
  if (form_.folded) by_head = by_row = by_head || by_row;

  const DType term = is_additive(p_) ? p_.mask.dtype : p_.dtype();
  made_ = {.dtype = selects ? DType::boolean : term,
           .shape = {mask_varies(0) || p_.lengths ? p_.batch : 1, by_head ? p_.heads : 1,
                     by_row ? p_.seq_q : 1, keys_.end - keys_.begin}};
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
    const KeyRange seen = p_.host_band(b).keys(row);
    std::array<float, kRun> run;
    for (int key = keys_.begin; key < keys_.end; key += kRun) {
      const int count = std::min(kRun, keys_.end - key);
      const int begin = std::clamp(seen.begin - key, 0, count);
      const int end = std::clamp(seen.end - key, begin, count);
      std::fill_n(run.data(), count, -std::numeric_limits<float>::infinity());
      if (p_.mask) {
        cpu::load_mask(p_.mask, b, head, row, key + begin, end - begin, run.data() + begin);
      } else {
        std::fill(run.data() + begin, run.data() + end, 0.F);
      }
      store(made_, made_.offset(b, head, row) + key - keys_.begin, count, run.data());
    }
  }
}

}  // namespace sdpa::kernels::onednn
