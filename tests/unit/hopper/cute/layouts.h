// What CuTe says of wgmma's operands, as plain tables.
#pragma once

#include <cstdint>
#include <vector>

namespace sdpa::cute_layouts {

inline constexpr int kRows = 80;
inline constexpr int kColumns = 192;

// A tile of 16-bit elements in CuTe's 128-byte swizzle, at shared address `address`.
struct SharedTile {
  std::vector<std::uint32_t> offsets;     // in bytes, by [row, column]
  std::vector<std::uint64_t> by_columns;  // descriptors whose terms are each 16 columns
  std::vector<std::uint64_t> by_rows;     // and each 16 rows
};
SharedTile shared_tile(std::uint32_t address);

}  // namespace sdpa::cute_layouts
