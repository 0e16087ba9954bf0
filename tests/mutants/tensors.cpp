#include "tests/mutants/tensors.h"

#include <algorithm>
#include <array>
#include <bit>

#include "kernels/cpu/common/rows.h"
#include "tests/mutants/codes.h"
#include "tests/mutants/faults.h"

namespace sdpa::kernels::mutants {
namespace {

constexpr std::int64_t kInt32Limit = std::int64_t{1} << 31;

// The offset of an element at or before `offset` that lies on the first `axes` axes.
std::int64_t owned(const Tensor& tensor, std::int64_t offset, int axes) {
  std::array<int, 4> order = {0, 1, 2, 3};
  std::ranges::sort(order, std::greater{}, [&](int axis) { return tensor.stride[axis]; });
  std::int64_t found = 0;
  for (const int axis : order) {
    const std::int64_t stride = tensor.stride[axis];
    if (axis >= axes || stride <= 0) continue;
    found +=
        std::clamp<std::int64_t>((offset - found) / stride, 0, tensor.shape[axis] - 1) * stride;
  }
  return found;
}

// The stride of `axis` if it followed the next axis without a gap.
std::int64_t dense_stride(const Tensor& tensor, int axis) {
  return tensor.stride[axis + 1] * tensor.shape[axis + 1];
}

Tensor cache_layout(const Problem& p, Cache::Role role) {
  Tensor layout = role == Cache::kKeys || planted("v_with_k_strides") ? p.k : p.v;
  if (planted("kv_rows_assumed_dense")) layout.stride[2] = layout.shape[3];
  for (int axis = 1; axis >= 0 && planted("stride_0_as_unset"); --axis) {
    if (layout.stride[axis] == 0) layout.stride[axis] = dense_stride(layout, axis);
  }
  return layout;
}

}  // namespace

std::int64_t row_offset(const Tensor& tensor, const Tensor& layout, int b, int head, int row) {
  const std::int64_t offset = layout.offset(b, head, row);
  return offset == tensor.offset(b, head, row) ? offset : owned(tensor, offset, 3);
}

void load_block(const Tensor& tensor, const Tensor& layout, const Block& block, Matrix& rows) {
  for (int i = 0; i < block.rows; ++i) {
    cpu::load_row(tensor, row_offset(tensor, layout, block.b, block.head, block.first_row + i),
                  static_cast<int>(tensor.shape[3]), rows[i]);
  }
}

void load_queries(const Problem& p, const Block& block, Matrix& rows) {
  Tensor layout = p.q;
  for (int axis = 2; axis >= 0 && planted("q_assumed_dense"); --axis) {
    layout.stride[axis] = dense_stride(layout, axis);
  }
  int dim = p.head_dim;
  if (planted("head_dim_tail_dropped")) dim = round_down(dim, 8);
  if (planted("head_dim_256")) dim = std::min(dim, 256);
  for (int i = 0; i < block.rows; ++i) {
    std::int64_t offset = row_offset(p.q, layout, block.b, block.head, block.first_row + i);
    if (planted("q_offset_32_bits") && offset >= kInt32Limit) offset = 0;
    const RowPlace place{block.b, block.head, block.first_row + i};
    load_values(p, p.q, offset, place, place, dim, rows[i]);
    for (int d = 0; planted("q_in_tf32") && d < dim; ++d) {
      rows[i][d] = std::bit_cast<float>(std::bit_cast<std::uint32_t>(rows[i][d]) & ~0x1fffU);
    }
  }
}

void load_bias(const Problem& p, int b, int head, int row, int first_key, int count, float* bias) {
  Tensor mask = p.mask;
  if (planted("mask_of_first_entry")) b = 0;
  if (planted("mask_of_key_head")) head /= p.group();
  if (planted("mask_heads_not_broadcast") && mask.shape[1] == 1) {
    b = static_cast<int>((std::int64_t{b} * p.heads + head) % p.batch);
  }
  if (planted("mask_row_within_tile")) row %= kTile;
  if (planted("mask_read_as_dtype") && size_of(mask.dtype) == 2 && size_of(p.out.dtype) == 2) {
    mask.dtype = p.out.dtype;
  }
  cpu::load_mask(mask, b, head, row, first_key, count, bias);
  for (int j = 0; planted("mask_keys_assumed_dense") && mask.stride[3] != 1 && j < count; ++j) {
    cpu::load_row(mask, owned(mask, mask.offset(b, head, row) + first_key + j, 4), 1, bias + j);
  }
  if (planted("mask_rounded_to_dtype")) round_to(p.out.dtype, bias, count);
}

Band band_of(const Problem& p, int b) {
  Band band = p.band(b);
  if (planted("keys_of_first_entry")) band.seq_kv = p.band(0).seq_kv;
  if (planted("at_least_one_key")) band.seq_kv = std::max(band.seq_kv, 1);
  return band;
}

int key_head_of(const Problem& p, int head) {
  if (planted("gqa_interleaved")) return head % p.kv_heads;
  int group = p.group();
  if (planted("gqa_by_shift")) group = static_cast<int>(std::bit_ceil<unsigned>(group));
  return head / group;
}

Cache::Cache(const Problem& problem, Role role)
    : p_(problem),
      role_(role),
      tensor_(role == kKeys ? p_.k : p_.v),
      layout_(cache_layout(p_, role)),
      rows_(round_up(p_.seq_kv, kTile), role == kKeys ? p_.head_dim : p_.head_dim_v),
      columns_(role == kKeys || p_.pass != SDPA_PASS_FORWARD ? round_up(p_.seq_kv, kTile) : 0,
               rows_.width) {}

int Cache::page_of(int b, int key) const {
  const std::int64_t width = p_.page_table.shape[1];
  std::int64_t entry = b;
  std::int64_t index = key / p_.page_size;
  int pages_on = 0;
  if (planted("page_table_of_first_entry")) entry = 0;
  if (planted("page_table_of_256")) index %= 256;
  if (planted("page_table_width_floored")) {
    const std::int64_t flat = entry * (p_.seq_kv / p_.page_size) + index;
    entry = flat / width, index = flat % width;
  }
  if (planted("page_per_tile")) {
    pages_on = key / p_.page_size - round_down(key, kTile) / p_.page_size;
    index -= pages_on;
  }
  // A fault may read an unused part of the table, which can hold anything.
  const std::int64_t page = *p_.page_table.row<const std::int32_t>(entry, index, 0);
  return static_cast<int>(std::max<std::int64_t>(page + pages_on, 0) % tensor_.shape[0]);
}

int Cache::slot_of(int key) const {
  if (planted("page_slot_by_and")) return key & (p_.page_size - 1);
  if (planted("page_slot_in_8_bits")) return key % p_.page_size % 256;
  return key % p_.page_size;
}

// Whether a fault leaves this key's page unloaded.
bool Cache::skips(int b, int key) {
  if (planted("page_0_as_absent")) return page_of(b, key) == 0;
  if (!planted("repeated_page_skipped") && !planted("shared_page_skipped")) return false;
  const Place place = {b, key / p_.page_size};
  const Place first = first_named_.try_emplace(page_of(b, key), place).first->second;
  return planted("shared_page_skipped") ? first.first != b : first != place;
}

std::int64_t Cache::offset_of(int b, int kv_head, int key) const {
  if (p_.page_size == 0) {
    const std::int64_t offset = row_offset(tensor_, layout_, b, kv_head, key);
    return planted("kv_offset_32_bits") && offset >= kInt32Limit ? 0 : offset;
  }
  int page = page_of(b, key);
  if (planted("page_offset_32_bits") && page * tensor_.stride[0] >= kInt32Limit) page = 0;
  return row_offset(tensor_, layout_, page, kv_head, slot_of(key));
}

void Cache::pack(int b, int kv_head) {
  length_ = band_of(p_, b).seq_kv;
  const int padded = round_up(length_, kTile);
  int count = length_;
  int dim = role_ == kKeys ? p_.head_dim : p_.head_dim_v;
  if (role_ == kValues && planted("v_read_past_length")) count = std::min(padded, p_.seq_kv);
  if (planted("v_cut_to_head_dim")) dim = std::min(dim, p_.head_dim);
  if (planted("repeated_page_skipped")) first_named_.clear();

  rows_.clear(padded);
  for (int key = 0; key < count; ++key) {
    if (p_.page_size > 0 && skips(b, key)) continue;
    const RowPlace unpaged{b, kv_head, key};
    const RowPlace place =
        p_.page_size > 0 ? RowPlace{page_of(b, key), kv_head, slot_of(key)} : unpaged;
    load_values(p_, tensor_, offset_of(b, kv_head, key), place, unpaged, dim, rows_[key]);
  }
  if (role_ == kKeys ? planted("k_packed_once") : planted("v_packed_once")) {
    rows_ = first_packed_.try_emplace({b, kv_head}, rows_).first->second;
  }
}

void Cache::transpose() { transpose_tiles(rows_, length_, columns_); }

}  // namespace sdpa::kernels::mutants
