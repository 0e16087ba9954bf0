// Strided tensors in host memory.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "bench/tensor/dtype.h"

namespace sdpa {

using Extents = std::array<std::int64_t, 4>;

// Every floating type reads these bytes as NaN, and no arithmetic produces that NaN.
inline constexpr std::byte kPoison{0xff};

// Axes from `rank` on have size 1. Strides are in elements.
struct Shape {
  DType dtype = DType::fp32;
  int rank = 4;
  Extents size{1, 1, 1, 1};
  Extents stride{};

  std::int64_t rows() const { return size[0] * size[1] * size[2]; }
  std::int64_t offset(std::int64_t b, std::int64_t h, std::int64_t row) const {
    return (b * stride[0] + h * stride[1] + row * stride[2]) * size_of(dtype);
  }
  // The offset in bytes of a row counted over the first three axes.
  std::int64_t offset(std::int64_t row) const {
    return offset(row / size[2] / size[1], row / size[2] % size[1], row % size[2]);
  }
  std::size_t row_bytes() const { return size[3] * size_of(dtype); }
  // From the first element to the end of the last.
  std::size_t bytes() const;
};

Shape contiguous(DType dtype, const Extents& size, int rank = 4);

// With size 1 along the axes whose stride is 0, so that no two of its rows are the same memory.
Shape without_repeats(Shape shape);

// Such as "[2, 8, 64]".
std::string text_of(std::span<const std::int64_t> sizes);

// The elements of a row are neighbours. Memory starts as poison.
class Tensor {
 public:
  Tensor() = default;
  explicit Tensor(const Shape& shape);

  const Shape& shape() const { return shape_; }
  std::span<std::byte> bytes() { return bytes_; }
  std::span<const std::byte> bytes() const { return bytes_; }

  std::byte* row(std::int64_t b, std::int64_t h, std::int64_t index) {
    return bytes_.data() + shape_.offset(b, h, index);
  }
  const std::byte* row(std::int64_t b, std::int64_t h, std::int64_t index) const {
    return bytes_.data() + shape_.offset(b, h, index);
  }

 private:
  Shape shape_;
  std::vector<std::byte> bytes_;
};

// Of one row.
bool has_poison(const std::byte* row, const Shape& shape);
bool has_non_finite(const std::byte* row, const Shape& shape);

// Each becomes `factor` times itself, plus `term`.
void change_elements(Tensor& tensor, double factor, double term);

// Copies elements with any strides, the last too, into a tensor of the same sizes and type.
void copy_elements(const std::byte* from, const Shape& from_shape, Tensor& to);
// The same into a part of a tensor, of which `to_shape` gives the strides.
void copy_elements(const std::byte* from, const Shape& from_shape, std::byte* to,
                   const Shape& to_shape);

}  // namespace sdpa
