// Where the instructions on matrices keep their elements. All of it comes from CuTe, which has run
// on the hardware, and none from the reading of the manual that the kernels were written to.
#pragma once

#include "tests/ptx/registers.h"

namespace sdpa::ptx {

// For each of a thread's elements and each lane, the element's index in its matrix.
using Fragment = std::vector<Lanes<int>>;

struct Layouts {
  // Of ldmatrix and stmatrix: 8 times the lane that gives the row's address, plus the column.
  Fragment loaded, loaded_transposed, stored;
  // Column-major: A and the sums have 16 rows, and B is given as its transpose, of 8 rows.
  Fragment mma_a16, mma_b16, mma_a32, mma_b32, mma_sums;
  // For each warp of a group, column-major in that warp's 16 rows.
  std::array<Fragment, 4> wgmma_a, wgmma_sums;
};
const Layouts& layouts();

// The 128-byte swizzle of a shared address.
std::uint32_t swizzled(std::uint32_t address);

// Where in shared memory a wgmma finds term k of row or column `mn` of a 16-bit operand.
std::uint32_t operand_offset(std::uint64_t descriptor, bool transposed, int mn, int k);

}  // namespace sdpa::ptx
