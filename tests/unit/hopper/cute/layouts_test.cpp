// The kernels were written from one reading of the PTX manual. CuTe is a second, which has run on
// the hardware.
#include "tests/unit/hopper/cute/layouts.h"

#include <gtest/gtest.h>

#include "kernels/cuda/flash/tile.cuh"
#include "tests/ptx/layouts.h"

namespace sdpa::kernels::cuda::hopper {
namespace {

using namespace cute_layouts;
using TestTile = Tile<kRows, kColumns>;

TEST(CuTe, MakesTheSameDescriptors) {
  for (const std::uint32_t address : {1024U, 190U * 1024}) {
    const SharedTile expected = shared_tile(address);
    const TestTile tile{address};
    for (int step = 0; step < kColumns / kTerms; ++step) {
      EXPECT_EQ(tile.columns(step), expected.by_columns.at(step)) << step;
    }
    for (int step = 0; step < kRows / kTerms; ++step) {
      EXPECT_EQ(tile.rows(step), expected.by_rows.at(step)) << step;
    }
  }
}

TEST(CuTe, HasEachElementWhereTheInterpreterReadsIt) {
  const SharedTile tile = shared_tile(kTileAlignment);
  for (int i = 0; i < kRows * kColumns; ++i) {
    const int row = i / kColumns;
    const int column = i % kColumns;
    const std::uint32_t address = kTileAlignment + tile.offsets[i];
    ASSERT_EQ(ptx::operand_offset(tile.by_columns[column / kTerms], false, row, column % kTerms),
              address);
    ASSERT_EQ(ptx::operand_offset(tile.by_rows[row / kTerms], true, column, row % kTerms), address);
  }
}

}  // namespace
}  // namespace sdpa::kernels::cuda::hopper
