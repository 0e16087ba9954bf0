// What a CUtensorMap holds for the interpreter: four axes of 16-bit elements, in boxes whose rows
// are 128 bytes and swizzled.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <optional>

#include "tests/ptx/fault.h"

namespace sdpa::ptx {

inline constexpr std::size_t kTensorMapBytes = 128;

struct TensorMap {
  static constexpr int kRank = 4;
  static constexpr int kElementBytes = 2;
  static constexpr int kRowBytes = 128;
  static constexpr std::uint64_t kEncoded = 0x7e4503a9;

  std::uint64_t mark = kEncoded;
  std::uint64_t data = 0;
  std::array<std::int64_t, kRank> extent{};
  std::array<std::int64_t, kRank> stride{};  // in bytes
  std::array<int, kRank> box{};

  int rows() const { return box[1] * box[2] * box[3]; }
  std::size_t box_bytes() const { return std::size_t{kRowBytes} * rows(); }

  // Of column 0 in the box's row `row`, unless that row is outside the tensor.
  std::optional<std::uint64_t> row_address(const std::array<int, kRank>& corner, int row) const {
    std::uint64_t address = data;
    for (int axis = 1; axis < kRank; row /= box[axis++]) {
      const std::int64_t index = std::int64_t{corner[axis]} + row % box[axis];
      if (index < 0 || index >= extent[axis]) return std::nullopt;
      address += index * stride[axis];
    }
    return address;
  }
};
static_assert(sizeof(TensorMap) <= kTensorMapBytes);

inline TensorMap read_tensor_map(const void* encoded) {
  TensorMap map;
  std::memcpy(&map, encoded, sizeof map);
  require(map.mark == TensorMap::kEncoded, "the tensor map was never encoded");
  return map;
}

}  // namespace sdpa::ptx
