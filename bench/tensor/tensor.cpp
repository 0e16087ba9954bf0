#include "bench/tensor/tensor.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/mman.h>

#include <cstring>
#include <memory>

#include "bench/base/parallel.h"

namespace sdpa {
namespace {

// Faulting gigabytes in, a small page at a time on one core, would be most of a GPU run's time.
void fault_in(void* memory, std::size_t bytes) {
  constexpr std::size_t kPage = 4 << 10;
  constexpr std::size_t kHugePage = 2 << 20;
  constexpr double kHugePageNs = 1e5;
  if (std::align(kHugePage, kHugePage, memory, bytes) == nullptr) return;
  madvise(memory, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);  // only a wish
  parallel_for(bytes / kHugePage, kHugePageNs, [&](std::size_t begin, std::size_t end) {
    for (std::size_t at = begin * kHugePage; at < end * kHugePage; at += kPage) {
      static_cast<std::byte*>(memory)[at] = kPoison;
    }
  });
}

// A bit test, since this reads every element of every output.
bool any_has_all_bits(const std::byte* row, const Shape& shape, std::uint64_t wanted) {
  return with_bits_of(shape.dtype, [&](auto word) {
    const auto bits = static_cast<decltype(word)>(wanted);
    const std::int64_t count = shape.size[3];
    bool found = false;
    for (std::int64_t i = 0; i < count; ++i) {
      std::memcpy(&word, row + i * sizeof word, sizeof word);
      found |= (word & bits) == bits;
    }
    return found;
  });
}

}  // namespace

Tensor::Tensor(const Shape& shape) : shape_(shape) {
  bytes_.reserve(shape.bytes());
  fault_in(bytes_.data(), bytes_.capacity());
  bytes_.assign(shape.bytes(), kPoison);
}

std::size_t Shape::bytes() const {
  std::int64_t last = 0;
  for (int axis = 0; axis < rank; ++axis) last += (size[axis] - 1) * stride[axis];
  return (last + 1) * size_of(dtype);
}

Shape contiguous(DType dtype, const Extents& size, int rank) {
  return {dtype, rank, size, {size[1] * size[2] * size[3], size[2] * size[3], size[3], 1}};
}

Shape without_repeats(Shape shape) {
  for (int axis = 0; axis < 3; ++axis) {
    if (shape.stride[axis] == 0) shape.size[axis] = 1;
  }
  return shape;
}

std::string text_of(std::span<const std::int64_t> sizes) {
  return fmt::format("[{}]", fmt::join(sizes, ", "));
}

bool has_poison(const std::byte* row, const Shape& shape) {
  return any_has_all_bits(row, shape, ~std::uint64_t{0});
}

bool has_non_finite(const std::byte* row, const Shape& shape) {
  return any_has_all_bits(row, shape, format_of(shape.dtype).non_finite_bits);
}

void change_elements(Tensor& tensor, double factor, double term) {
  const Shape shape = without_repeats(tensor.shape());
  std::vector<double> values(shape.size[3]);
  for (std::int64_t row = 0; row < shape.rows(); ++row) {
    std::byte* bytes = tensor.bytes().data() + shape.offset(row);
    load(shape.dtype, bytes, shape.size[3], values.data());
    for (double& value : values) value = value * factor + term;
    store(shape.dtype, values.data(), shape.size[3], bytes);
  }
}

void copy_elements(const std::byte* from, const Shape& from_shape, Tensor& to) {
  copy_elements(from, from_shape, to.bytes().data(), to.shape());
}

void copy_elements(const std::byte* from, const Shape& from_shape, std::byte* to,
                   const Shape& to_shape) {
  const std::int64_t element = size_of(from_shape.dtype);
  const auto [batch, heads, rows, width] = from_shape.size;
  // Rows that follow each other on both sides go as one.
  const bool joined =
      from_shape.stride[3] == 1 && from_shape.stride[2] == width && to_shape.stride[2] == width;
  for (std::int64_t head = 0; head < batch * heads; ++head) {
    for (std::int64_t row = 0; row < (joined ? 1 : rows); ++row) {
      const std::byte* source = from + from_shape.offset(head / heads, head % heads, row);
      std::byte* target = to + to_shape.offset(head / heads, head % heads, row);
      if (from_shape.stride[3] == 1) {
        std::memcpy(target, source, (joined ? rows : 1) * width * element);
        continue;
      }
      for (std::int64_t i = 0; i < width; ++i) {
        std::memcpy(target + i * element, source + i * from_shape.stride[3] * element, element);
      }
    }
  }
}

}  // namespace sdpa
