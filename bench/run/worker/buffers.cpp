#include "bench/run/worker/buffers.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "bench/verify/subject.h"

namespace sdpa {
namespace {

constexpr std::size_t kGuardBytes = 16 << 10;
constexpr std::size_t kChunkBytes = 1 << 20;

bool is_poison(std::span<const std::byte> bytes) {
  return bytes.empty() || (bytes[0] == kPoison &&
                           std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

// A layout with gaps has one after each row but the last.
void check_gaps(Role role, const Tensor& tensor) {
  const Shape& shape = tensor.shape();
  if (shape.bytes() == shape.rows() * shape.row_bytes()) return;
  const std::size_t pitch = std::min(shape.stride[1], shape.stride[2]) * size_of(shape.dtype);
  for (std::size_t end = pitch; end < shape.bytes(); end += pitch) {
    const std::size_t gap = pitch - shape.row_bytes();
    if (is_poison(tensor.bytes().subspan(end - gap, gap))) continue;
    throw Wrong(fmt::format("it wrote between the rows of {}", name_of(role)),
                "strides are ignored");
  }
}

Shape shape_of(Role role, const DLTensor& owned, const Shape& wanted) {
  const auto sizes = std::span(owned.shape, owned.shape ? std::clamp(owned.ndim, 0, 8) : 0);
  const auto wanted_sizes = std::span(wanted.size).first(wanted.rank);
  if (!std::ranges::equal(sizes, wanted_sizes)) {
    throw Wrong(fmt::format("{} has the shape {}, wanted {}", name_of(role), text_of(sizes),
                            text_of(wanted_sizes)));
  }
  const auto dtype = from_dlpack(owned.dtype);
  if (dtype != wanted.dtype) {
    throw Wrong(fmt::format("{} is {}, wanted {}", name_of(role),
                            dtype ? name_of(*dtype) : "of another type", name_of(wanted.dtype)));
  }
  if (!owned.data) throw Wrong(fmt::format("{} has no data", name_of(role)));
  Shape shape = contiguous(wanted.dtype, wanted.size, wanted.rank);
  if (owned.strides) std::copy_n(owned.strides, wanted.rank, shape.stride.begin());
  return shape;
}

}  // namespace

Buffers::Buffers(Device& device, const Case& c)
    : device_(device), shapes_(shapes_of(c)), placements_(placements_of(c)) {
  for (const auto& [role, placement] : placements_) {
    const std::size_t bytes = placement.shape.bytes();
    std::byte* memory = bytes == shapes_.at(role).bytes() ? device.allocate(bytes + 2 * kGuardBytes)
                                                          : device.reserve(bytes + 2 * kGuardBytes);
    memory_.emplace(role, OwnedMemory(memory, {&device}));
    device.fill(memory, kPoison, kGuardBytes);
    device.fill(data(role) + bytes, kPoison, kGuardBytes);
    if (is_output(role)) output_roles_.push_back(role);
  }
}

std::byte* Buffers::data(Role role) const { return memory_.at(role).get() + kGuardBytes; }

template <class Visit>
void Buffers::for_each_piece(Role role, Visit visit) const {
  const Placement& placement = placements_.at(role);
  const auto bytes = static_cast<std::int64_t>(shapes_.at(role).bytes());
  for (std::int64_t offset = 0; offset < bytes; offset += placement.piece_bytes) {
    visit(offset, data(role) + placement.offset_of(offset),
          std::min(placement.piece_bytes, bytes - offset));
  }
}

void Buffers::write_inputs(const Case& c, const Tensors& inputs) {
  for (const auto& [role, tensor] : inputs) {
    const std::optional<Tensor> changed = as_placed(c, inputs, role);
    const auto bytes = (changed ? *changed : tensor).bytes();
    std::vector<Device::Copy> copies;
    for_each_piece(role, [&](std::int64_t offset, std::byte* to, std::int64_t count) {
      copies.push_back({to, bytes.subspan(offset, count)});
    });
    device_.write(copies);
  }
}

void Buffers::write_patches(const Tensors& inputs, std::span<const Patch> patches) {
  std::vector<Device::Copy> copies;
  for (const auto& [role, offset, bytes] : patches) {
    copies.push_back({data(role) + placements_.at(role).offset_of(offset),
                      inputs.at(role).bytes().subspan(offset, bytes.size())});
  }
  device_.write(copies);
}

void Buffers::fill(Role role, std::byte value) {
  for_each_piece(role, [&](std::int64_t, std::byte* to, std::int64_t count) {
    device_.fill(to, value, count);
  });
}

void Buffers::poison_outputs(bool gradients_only) {
  for (const Role role : output_roles_) {
    if (!gradients_only || is_gradient(role)) fill(role, kPoison);
  }
}

Tensor Buffers::read(Role role, const DLTensor* owned) {
  Tensor tensor(shapes_.at(role));
  const Extents& size = tensor.shape().size;
  if (owned) {
    for (std::int64_t b = 0; b < size[0]; ++b)
      read(role, owned, {b, 0, size[1], 0, size[2]}, tensor);
    staging_ = {};
    return tensor;
  }
  for_each_piece(role, [&](std::int64_t offset, const std::byte* from, std::int64_t count) {
    device_.read(tensor.bytes().subspan(offset, count), from);
  });
  check_gaps(role, tensor);
  return tensor;
}

void Buffers::read(Role role, const DLTensor* owned, const RowBlock& block, Tensor& into) {
  Shape from = owned ? shape_of(role, *owned, into.shape()) : placements_.at(role).shape;
  const std::byte* first =
      owned ? static_cast<const std::byte*>(owned->data) + owned->byte_offset : data(role);
  first += from.offset(block.b, block.first_head, block.first_row);
  from.size = {1, block.heads, block.rows, from.size[3]};
  if ((owned ? owned->device : device_.id()).device_type == kDLCUDA) {
    if (std::ranges::min(from.stride) < 0)
      throw Unsupported("an output on the GPU has a negative stride");
    // Rows that lie far apart are fetched apart.
    if (from.bytes() > kChunkBytes + 8 * from.rows() * from.row_bytes() && from.rows() > 1) {
      std::array<RowBlock, 2> halves{block, block};
      const bool by_head = block.rows == 1 || (block.heads > 1 && from.stride[1] > from.stride[2]);
      const auto start = by_head ? &RowBlock::first_head : &RowBlock::first_row;
      const auto count = by_head ? &RowBlock::heads : &RowBlock::rows;
      halves[0].*count /= 2;
      halves[1].*start += halves[0].*count;
      halves[1].*count -= halves[0].*count;
      for (const RowBlock& half : halves) read(role, owned, half, into);
      return;
    }
    staging_.resize(std::max(staging_.size(), from.bytes()));
    device_.read(std::span(staging_).first(from.bytes()), first);
    first = staging_.data();
  }
  copy_elements(first, from, into.row(block.b, block.first_head, block.first_row), into.shape());
}

void Buffers::check_guards() {
  std::vector<std::byte> band(kGuardBytes);
  for (const auto& [role, placement] : placements_) {
    for (const bool after : {false, true}) {
      device_.read(band, after ? data(role) + placement.shape.bytes() : data(role) - kGuardBytes);
      if (is_poison(band)) continue;
      throw Wrong(fmt::format("it wrote {} {}, into the guard band",
                              after ? "past the end of" : "before the start of", name_of(role)));
    }
  }
}

void Buffers::check_unchanged(const Case& c, const Tensors& inputs) {
  const bool on_host = device_.id().device_type == kDLCPU;
  std::vector<std::byte> chunk;
  for (const auto& [role, tensor] : inputs) {
    const std::optional<Tensor> changed = as_placed(c, inputs, role);
    const std::byte* wanted = (changed ? *changed : tensor).bytes().data();
    bool same = true;
    for_each_piece(role, [&](std::int64_t offset, const std::byte* from, std::size_t count) {
      for (std::size_t done = 0; done < count && same; done += kChunkBytes) {
        chunk.resize(std::min(kChunkBytes, count - done));
        if (!on_host) device_.read(chunk, from + done);
        same = std::memcmp(on_host ? from + done : chunk.data(), wanted + offset + done,
                           chunk.size()) == 0;
      }
    });
    if (!same) throw Wrong(fmt::format("it changed its input {}", name_of(role)));
  }
}

}  // namespace sdpa
