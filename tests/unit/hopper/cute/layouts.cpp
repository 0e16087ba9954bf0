#include "tests/unit/hopper/cute/layouts.h"

#include <cute/arch/util.hpp>

// CuTe's own works only on a device.
#define cast_smem_ptr_to_uint(pointer) \
  static_cast<std::uint32_t>(reinterpret_cast<std::uintptr_t>(pointer))

// clang-format off
#include <cute/tensor.hpp>
#include <cute/atom/mma_traits_sm90_gmma.hpp>
// clang-format on

namespace sdpa::cute_layouts {

using namespace cute;

SharedTile shared_tile(std::uint32_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a shared address, which nothing reads
  const auto start = make_smem_ptr(reinterpret_cast<half_t*>(std::uintptr_t{address}));
  const auto tile = make_tensor(start, tile_to_shape(GMMA::Layout_K_SW128_Atom<half_t>{},
                                                     Shape<Int<kRows>, Int<kColumns>>{}));
  const auto transpose =
      make_tensor(start, tile_to_shape(GMMA::Layout_MN_SW128_Atom<half_t>{},
                                       Shape<Int<kColumns>, Int<kRows>>{}, Step<_2, _1>{}));
  SharedTile found;
  for (int row = 0; row < kRows; ++row) {
    for (int column = 0; column < kColumns; ++column) {
      found.offsets.push_back(cast_smem_ptr_to_uint(&tile(row, column)) - address);
    }
  }
  for (int step = 0; step < kColumns / 16; ++step) {
    found.by_columns.push_back(GMMA::make_gmma_desc<GMMA::Major::K>(
        local_tile(tile, Shape<Int<kRows>, _16>{}, make_coord(0, step))));
  }
  for (int step = 0; step < kRows / 16; ++step) {
    found.by_rows.push_back(GMMA::make_gmma_desc<GMMA::Major::MN>(
        local_tile(transpose, Shape<Int<kColumns>, _16>{}, make_coord(0, step))));
  }
  return found;
}

}  // namespace sdpa::cute_layouts
