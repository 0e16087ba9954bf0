#include "bench/problem/layout.h"

#include <algorithm>
#include <cmath>

namespace sdpa {
namespace {

// Eight elements of 16 bits keep rows aligned to 16 bytes. Narrower ones get as many bytes.
constexpr std::int64_t kRowGap = 8;
constexpr std::int64_t kSparePages = 2;
constexpr std::int64_t kFarElements = std::int64_t{1} << 31;
constexpr std::int64_t kFarAlignment = 256;

struct Arrangement {
  bool seq_major = false;
  std::int64_t gap = 0;
};

// No tensor is arranged as one whose strides a kernel might take for its own.
Arrangement mixed_arrangement(Role role) {
  static const std::map<Role, Arrangement> kArrangements{{Role::q, {true, 0}},
                                                         {Role::k, {false, kRowGap}},
                                                         {Role::v, {true, 2 * kRowGap}},
                                                         {Role::out, {false, 2 * kRowGap}},
                                                         {Role::grad_out, {true, kRowGap}},
                                                         {Role::grad_q, {false, kRowGap}},
                                                         {Role::grad_k, {true, 0}},
                                                         {Role::grad_v, {false, 0}}};
  return kArrangements.at(role);
}

// As `expand` leaves a learned query, a key head that all share, or a shared prompt.
Shape broadcast(const Case& c, Role role, const Extents& size) {
  const int axis = role == Role::q || (role == Role::v && c.page_size == 0) ? 0 : 1;
  Extents stored = size;
  stored[axis] = 1;
  Shape shape = contiguous(dtype_of(c, role), stored);
  shape.size = size;
  if (size[axis] > 1) shape.stride[axis] = 0;
  return shape;
}

Shape laid_out(const Case& c, Role role, const Extents& size) {
  if (c.layout == Layout::broadcast && !is_output(role)) return broadcast(c, role, size);
  const auto [seq_major, gap] =
      c.layout == Layout::mixed
          ? mixed_arrangement(role)
          : Arrangement{c.layout == Layout::bshd || c.layout == Layout::strided,
                        c.layout == Layout::strided ? kRowGap : 0};
  const std::int64_t pitch = size[3] + gap * (size_of(dtype_of(c, role)) == 1 ? 2 : 1);
  return {dtype_of(c, role),
          4,
          size,
          {size[1] * size[2] * pitch, seq_major ? pitch : size[2] * pitch,
           seq_major ? size[1] * pitch : pitch, 1}};
}

Shape mask_shape(const Case& c) {
  Shape shape = contiguous(dtype_of(c, Role::mask), mask_shape_of(c));
  for (int axis = 0; axis < 4; ++axis) {
    if (shape.size[axis] == 1) shape.stride[axis] = 0;
  }
  return shape;
}

// Under `dtype: fp8_e4m3` each batch entry has its own, but pages belong to no entry.
Extents scale_sizes(const Case& c, Role role, const Shape& scaled) {
  const Extents& size = scaled.size;
  switch (kv_scale_of(c)) {
    case KvScale::tensor:
      break;
    case KvScale::head:
      return {role == Role::q || (!c.kv_dtype && c.page_size == 0) ? size[0] : 1, size[1], 1, 1};
    case KvScale::token:
      return {size[0], size[1], size[2], 1};
    case KvScale::block32:
      return {size[0], size[1], size[2], size[3] * values_per_element(scaled.dtype) / kScaleBlock};
  }
  return {1, 1, 1, 1};
}

// In the order of what they scale, without gaps. Rows that are the same memory have one scale.
Shape scale_shape(const Case& c, Role role, const Shape& scaled) {
  const Extents size = scale_sizes(c, role, without_repeats(scaled));
  Shape shape = contiguous(DType::fp32, size);
  if (scaled.stride[1] < scaled.stride[2]) {
    shape.stride[1] = size[3];
    shape.stride[2] = size[1] * size[3];
  }
  shape.size = scale_sizes(c, role, scaled);
  for (int axis = 0; axis < 3; ++axis) {
    if (size[axis] == 1) shape.stride[axis] = 0;
  }
  return shape;
}

// Of a sparse pool: the pages before those in use.
std::int64_t pages_skipped(const Shape& k) {
  return std::min((kFarElements + k.stride[0] - 1) / k.stride[0], kMaxSize);
}

bool has_a_row_per_key(const Case& c, Role role) {
  const Role operand = operand_of(role);
  return (operand == Role::k || operand == Role::v) && (role == operand || has_key_scales(c));
}

// Along the outermost axis that has more than one slice.
void spread_far(Placement& placement) {
  Shape& shape = placement.shape;
  for (int axis = 0; axis < 3; ++axis) {
    if (shape.size[axis] == 1) continue;
    const std::int64_t far =
        (kFarElements / (shape.size[axis] - 1) / kFarAlignment + 1) * kFarAlignment;
    placement.piece_bytes = shape.stride[axis] * size_of(shape.dtype);
    shape.stride[axis] = std::max(shape.stride[axis], far);
    placement.step_bytes = shape.stride[axis] * size_of(shape.dtype);
    return;
  }
}

}  // namespace

Shapes shapes_of(const Case& c) {
  const bool paged = c.page_size > 0;
  const std::int64_t pages = paged ? (c.seq_kv + c.page_size - 1) / c.page_size : 1;
  const std::int64_t pool =
      c.batch * pages + (paged && c.unused_slots == UnusedSlots::nan ? kSparePages : 0);
  const std::int64_t keys = paged ? c.page_size : c.seq_kv;
  Shapes shapes;
  const auto add_plain = [&](Role role, const Extents& size, int rank) {
    shapes[role] = contiguous(dtype_of(c, role), size, rank);
  };
  const auto add = [&](Role role, Role gradient, const Extents& size) {
    shapes[role] = laid_out(c, role, size);
    if (c.pass != Pass::forward) shapes[gradient] = laid_out(c, gradient, size);
  };
  add(Role::q, Role::grad_q, {c.batch, c.heads, c.seq_q, c.head_dim});
  const int packed = values_per_element(kv_dtype_of(c));
  add(Role::k, Role::grad_k, {pool, c.kv_heads, keys, c.head_dim / packed});
  add(Role::v, Role::grad_v, {pool, c.kv_heads, keys, c.head_dim_v / packed});
  for (const Role role : kOperands) {
    if (is_quantised(dtype_of(c, role)))
      shapes[scale_role_of(role)] = scale_shape(c, role, shapes.at(role));
  }
  add(Role::out, Role::grad_out, {c.batch, c.heads, c.seq_q, c.head_dim_v});
  add_plain(Role::lse, {c.batch, c.heads, c.seq_q, 1}, 3);
  if (c.mask != MaskKind::none) shapes[Role::mask] = mask_shape(c);
  if (c.sinks) add_plain(Role::sinks, {c.heads, 1, 1, 1}, 1);
  if (!c.lengths.empty()) add_plain(Role::lengths, {c.batch, 2, 1, 1}, 2);
  if (paged) add_plain(Role::page_table, {c.batch, pages, 1, 1}, 2);
  if (c.alibi) add_plain(Role::alibi_slopes, {c.heads, 1, 1, 1}, 1);
  if (c.topk > 0) add_plain(Role::indices, {c.batch, c.seq_q, c.topk, 1}, 3);
  return shapes;
}

bool has_latent_values(const Case& c) {
  return c.kv_heads == 1 && c.head_dim == 576 && c.head_dim_v == 512 && c.pass == Pass::forward &&
         c.dropout == 0 && c.layout != Layout::broadcast;
}

std::int64_t key_offset(const Case& c, const Tensors& inputs, Role role, std::int64_t b,
                        std::int64_t kv_head, std::int64_t key) {
  const Shape& shape = inputs.at(role).shape();
  if (c.page_size == 0) return shape.offset(b, kv_head, key);
  const double page = load(DType::int32, inputs.at(Role::page_table).row(b, key / c.page_size, 0));
  return shape.offset(static_cast<std::int64_t>(page), kv_head, key % c.page_size);
}

std::int64_t row_offset(const Case& c, const Tensors& inputs, Role role, std::int64_t b,
                        std::int64_t h, std::int64_t row) {
  return operand_of(role) == Role::q ? inputs.at(role).shape().offset(b, h, row)
                                     : key_offset(c, inputs, role, b, h, row);
}

std::map<Role, Placement> placements_of(const Case& c) {
  const Shapes shapes = shapes_of(c);
  std::map<Role, Placement> placements;
  for (const auto& [role, shape] : shapes) {
    Placement& placement = placements[role] = {shape, 0, static_cast<std::int64_t>(shape.bytes())};
    if (c.page_table == PageTable::sparse && has_a_row_per_key(c, role)) {
      const std::int64_t skipped = pages_skipped(shapes.at(Role::k));
      // Scales of a pool with one page have no stride along it yet.
      placement.shape.stride[0] =
          shape.stride[0] > 0 ? shape.stride[0] : placement.piece_bytes / size_of(shape.dtype);
      placement.first_byte = placement.shape.offset(skipped, 0, 0);
      placement.shape.size[0] += skipped;
    } else if (c.layout == Layout::far && shape.rank == 4 && operand_of(role) == role) {
      spread_far(placement);
    }
  }
  return placements;
}

// Only V in a backward pass: dQ and dK are products with all of K and Q, even in PyTorch's
// autograd.
std::optional<Tensor> with_unused_slots(const Case& c, const Tensors& inputs, Role role) {
  const bool has_slots = role == Role::v || (c.pass == Pass::forward &&
                                             (role == Role::q || has_a_row_per_key(c, role)));
  if (c.unused_slots != UnusedSlots::nan || !has_slots) return std::nullopt;
  const Tensor& whole = inputs.at(role);
  const Shape& shape = whole.shape();
  if (const auto& codes = traits_of(shape.dtype).codes; codes && !codes->has_nan)
    return std::nullopt;
  Tensor tensor(shape);
  const std::vector<double> nans(shape.size[3], std::nan(""));
  for (std::int64_t row = 0; row < shape.rows(); ++row) {
    store(shape.dtype, nans.data(), shape.size[3], tensor.bytes().data() + shape.offset(row));
  }
  for (std::int64_t b = 0; b < c.batch; ++b) {
    const auto [seq_q, seq_kv] = lengths_of(c, b);
    for (std::int64_t h = 0; h < shape.size[1]; ++h) {
      for (std::int64_t row = 0; row < (role == Role::q ? seq_q : seq_kv); ++row) {
        const std::int64_t offset = row_offset(c, inputs, role, b, h, row);
        std::copy_n(whole.bytes().data() + offset, shape.row_bytes(),
                    tensor.bytes().data() + offset);
      }
    }
  }
  return tensor;
}

std::optional<Tensor> as_placed(const Case& c, const Tensors& inputs, Role role) {
  if (role != Role::page_table || c.page_table != PageTable::sparse) {
    return with_unused_slots(c, inputs, role);
  }
  Tensor table = inputs.at(role);
  const std::int64_t skipped = pages_skipped(inputs.at(Role::k).shape());
  for (std::int64_t i = 0; i < table.shape().rows(); ++i) {
    std::byte* page = table.bytes().data() + table.shape().offset(i);
    store(DType::int32, load(DType::int32, page) + skipped, page);
  }
  return table;
}

}  // namespace sdpa
